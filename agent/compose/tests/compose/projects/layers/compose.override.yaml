services:
  web:
    ports: !override ["8443:443"]
    environment:
      A: !reset null
  radio:
    volumes: ["./keys:/keys"]
