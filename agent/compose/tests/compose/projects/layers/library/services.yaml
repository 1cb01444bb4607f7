services:
  root:
    build: ./image
    env_file: library.env
  logger:
    extends: root
    volumes: ["./rules:/rules", "./old:/logs"]
  unfinished: {unknown_key: 1}
