include:
  - radio/compose.yaml
  - path: [panel/compose.yaml, panel/tuned.yaml]
    project_directory: radio
    env_file: panel/panel.env
services:
  base:
    image: base
    environment: {A: 1, B: 2}
    ports: ["80:80"]
    cap_add: [NET_RAW]
  web:
    extends: base
    environment: [B=3]
    ports: ["443:443"]
    cap_add: !reset []
    depends_on: [radio]
  logger:
    extends: {file: library/services.yaml, service: logger}
    volumes: ["./logs:/logs"]
  debug: {image: debug, profiles: [debug], networks: [probe]}
  trace: {image: trace, profiles: [trace, debug]}
  usual: {image: usual, profiles: ["${ONLY_IN:-}"]}
networks: {probe: }
