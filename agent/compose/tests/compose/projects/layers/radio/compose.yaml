services:
  radio:
    image: radio:${BAND}
    environment: [BAND]
    volumes: ["./plans:/plans", "state:/state"]
    secrets: [key]
volumes: {state: }
secrets: {key: {file: key.pem}}
