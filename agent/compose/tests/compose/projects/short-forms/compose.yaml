version: "3.8"

x-base: &base
  restart: on-failure:5
  logging: {driver: local, options: {max-size: 1m, max-file: 3}}
x-quiet: &quiet
  restart: no
  read_only: "yes"

services:
  broker:
    <<: [*quiet, *base]
    image: broker:2
    container_name: hall-broker
    ports:
      - 1883
      - 2222:22
      - 127.0.0.1:8080:80
      - 8081:80
      - "[::1]:8082:80"
      - 10.0.0.2::81
      - 5353:53/UDP
      - 8-11:8-11
      - 9000-9005:90
      - 1883
    expose: [7000, 7001-7002/udp]
    volumes:
      - ./conf/:/etc/broker/:ro,z
      - ../common:/common:rshared
      - ~/certs:/certs
      - /run/dbus:/run/dbus:cached
      - 'C:\data:/windows'
      - '\\.\pipe\engine:/pipe'
      - data:/var/lib/broker:nocopy
      - /scratch
    devices: [/dev/ttyUSB0, "/dev/i2c-1:/dev/i2c-0", "/dev/snd:/dev/snd:r"]
    tmpfs: /tmp:size=1m
    dns: 10.0.0.1
    dns_search: hall.example
    extra_hosts: ["plc:10.0.0.9", "six=[::1]", "gateway:host-gateway"]
    sysctls: [net.ipv4.ip_forward=1]
    labels: [tier=edge, bare, "rule=Host(`a`) && Path(`/<b>`)"]
    annotations: [note=a=b]
    networks: [field]
    secrets: [key]
    configs: [motd]
    ulimits: {nproc: 512}
    mem_limit: 1.5g
    shm_size: 64MB
    stop_grace_period: 90s
    healthcheck: {test: "probe 'a b' || exit 1", interval: 1.5h, timeout: 500ms, start_period: 1d}
  meter:
    <<: *base
    build: ./meter
    command: poll --unit "k W" 'a "b"' c\ d "" $$HOME
    entrypoint: ""
    depends_on: [broker]
    links: ["broker:mqtt"]
    volumes_from: ["broker:ro"]
    pull_policy: if_not_present
    gpus: all
    environment:
      VERSION: 1.10
      UMASK: 0027
      ADDRESS: 0x76
      BIG: 1e21
      GROUPED: 1_000
      ENABLED: yes
      OFF: off
      FLAG: True
      TIME: 12:30
      HIDDEN: ._5
      SIGNED: 0b-11
      EMPTY: ""
      UNSET:
      LINES: |
        one
          two
      FOLDED: >-
        one
        two
  x-sidecar:
    image: sidecar
    network_mode: service:broker
    pid: service:meter

networks: {field: , unused: }
volumes: {data: }
secrets: {key: {file: ./key.pem}}
configs: {motd: {content: "costs $$5"}}
