# Containers that share namespaces and volumes.
services:
  tunnel:
    image: ${IMAGE}
    ipc: shareable
    ports: ["8088:81"]
    volumes: ["spool:/spool"]
    stop_signal: SIGTERM
    restart: always
  app:
    image: ${IMAGE}
    environment: {PORT: 81}
    network_mode: service:tunnel
    ipc: service:tunnel
    volumes_from: [tunnel]
    deploy: {resources: {limits: {cpus: "0.25", memory: 32M}, reservations: {memory: 16M}}}
  loner:
    image: ${IMAGE}
    network_mode: none
    volumes: [{type: tmpfs, target: /scratch, tmpfs: {size: 2m}}]
volumes:
  spool:
