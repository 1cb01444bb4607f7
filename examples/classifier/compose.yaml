# What `scripts/demo patch` deploys. It builds the image from src/main.rs, and trains each model.
name: spirals

services:
  classifier:
    image: ${REGISTRY:-10.78.0.2:5000}/classifier:1
    ports:
      - {published: 8080, target: 80, app_protocol: http}
    volumes:
      - ./model.onnx:/model.onnx:ro
    deploy:
      replicas: 3
    x-covey:
      patch:
        paths: [/model.onnx]
        then: SIGHUP
        watch: 5s
