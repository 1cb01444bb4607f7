services:
  base: !reset null
  web:
    volumes: ["./charts:/charts"]
---
services:
  web: {hostname: bridge}
