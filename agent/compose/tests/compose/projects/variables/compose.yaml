name: hall-${HALL}
services:
  meter:
    image: meter:${TAG:-${HALL:-none}}
    ports: ["${PORT}:1883"]
    privileged: ${ON}
    deploy: {replicas: "${COUNT}"}
    env_file:
      - meter.env
      - {path: raw.env, format: raw}
      - {path: absent.env, required: false}
    environment: [OWN=wins, TOPIC, SPACED, COLON, SINGLE, DOUBLE, LINES, HASH, FROM_SHELL, BLANK, NOWHERE]
    label_file: meter.labels
    labels: {own: wins}
    build: {context: ., args: [HALL, NOWHERE]}
    command:
      - $HALL ${HALL}x $HALLx ${COMPOSE_PROJECT_NAME}
      - ${NOWHERE-a} ${NOWHERE:-b} ${NOWHERE+c} ${NOWHERE:+d}
      - ${BLANK-a} ${BLANK:-b} ${BLANK+c} ${BLANK:+d} ${BLANK?e}
      - ${HALL-a} ${HALL:-b} ${HALL+c} ${HALL:+d} ${HALL:?e}
      - ${NOWHERE:-${NOWHERE:-${HALL:+${PORT}}}} ${HALL:-$HALL}
      - $$HALL $${HALL} $$$HALL $ $1 a$
      - '${NOWHERE:-{"a":{"b":1}}} ${NOWHERE:-a:-b} ${NOWHERE:-}}'
