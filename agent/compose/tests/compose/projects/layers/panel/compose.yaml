services:
  panel:
    image: panel:${SIZE}
    volumes: ["./screens:/screens", "state:/state"]
volumes: {state: }
