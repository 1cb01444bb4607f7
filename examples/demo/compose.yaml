# What scripts/demo deploys. It builds both images and pushes them to its own registry.
name: demo

services:
  # `deploy.replicas` spreads a service over the gateways. Its pods are rigid:
  # what they reserve is guaranteed.
  web:
    image: ${REGISTRY:-10.78.0.2:5000}/web:${VERSION:-1}
    ports:
      - "8080:80"
    deploy:
      replicas: 3
      resources:
        reservations:
          cpus: "1"
          memory: 256M

  # An elastic pod lives in what a rigid pod has reserved and does not use.
  worker:
    image: ${REGISTRY:-10.78.0.2:5000}/worker:1
    x-covey:
      class: elastic
    deploy:
      resources:
        reservations:
          cpus: "0.1"
          memory: 32M
