# A web stack: networks, dependencies of each kind, volumes and limits.
x-base: &base
  image: ${IMAGE}
  restart: unless-stopped
services:
  db:
    <<: *base
    container_name: shop-store
    environment: [MODE=strict, PRICE=$$5, EMPTY=]
    healthcheck: {test: "wget -qO- 127.0.0.1", interval: 300ms, timeout: 2s, retries: 100, start_period: 1s}
    networks: {back: {aliases: [store], ipv4_address: 10.91.0.20}}
    volumes: ["data:/data", "/srv/backup:/backup:ro"]
    mem_limit: 64m
    cpus: 0.5
    shm_size: 2m
    stop_grace_period: 20s
  migrate:
    image: ${IMAGE}
    entrypoint: [sh, -c]
    command: ["wget -qO- store"]
    networks: [back]
    depends_on: {db: {condition: service_healthy}}
  web:
    <<: *base
    ports: ["8080:80", "127.0.0.1:8081:80", "5353:53/udp"]
    expose: [9000/tcp]
    networks: [front, back]
    labels: {tier: "façade"}
    depends_on: {migrate: {condition: service_completed_successfully}}
    volumes: [{type: volume, source: data, target: /mirror, read_only: true, volume: {nocopy: true}}]
    extra_hosts: ["plc:192.0.2.7"]
    dns: [192.0.2.9]
    dns_search: shop.test
    logging: {driver: json-file, options: {max-size: 1m}}
networks:
  front: {labels: {side: front}}
  back: {internal: true, ipam: {config: [{subnet: 10.91.0.0/24}]}}
volumes:
  data: {labels: {kept: "yes"}}
