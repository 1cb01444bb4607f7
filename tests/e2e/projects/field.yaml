# What gateways run: hardware, the host's network, and locked-down containers.
services:
  meter:
    image: ${IMAGE}
    devices: ["/dev/ttyUSB0:/dev/meter:rw"]
    device_cgroup_rules: ["c 188:* rmw"]
    group_add: ["20"]
    user: "65534:65534"
    environment: {PORT: 8000}
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    read_only: true
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/run, "/tmp:size=1m"]
    sysctls: {net.core.somaxconn: 1024}
    ulimits: {nofile: {soft: 100, hard: 200}}
    pids_limit: 50
    hostname: meter-1
    domainname: field.test
    mac_address: "02:42:ac:11:65:43"
    working_dir: /tmp
    restart: on-failure:5
  bridge:
    image: ${IMAGE}
    network_mode: host
    pid: host
    environment: {PORT: 8090}
    oom_score_adj: 500
    cpu_shares: 512
    tty: true
    stdin_open: true
    logging: {driver: local}
