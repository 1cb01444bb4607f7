services:
  app:
    image: app
    annotations: {team: field}
    blkio_config:
      weight: 300
      weight_device: [{path: /dev/sda, weight: 400}]
      device_read_bps: [{path: /dev/sda, rate: 1mb}]
      device_write_iops: [{path: /dev/sda, rate: 30}]
    cap_add: [sys_time, NET_ADMIN]
    cap_drop: [ALL]
    cgroup: private
    cgroup_parent: field
    command: serve --name "a b"
    cpu_shares: 512
    cpus: 0.3
    cpuset: "0"
    device_cgroup_rules: ["c 188:* rmw"]
    devices: ["/dev/ttyUSB0:/dev/meter:rw", /dev/i2c-1, vendor.test/npu=all]
    dns: [192.0.2.9, 192.0.2.1]
    dns_opt: [use-vc]
    dns_search: shop.test
    domainname: shop.test
    entrypoint: []
    environment: [PRICE=$$5, EMPTY=, UNSET]
    expose: [9000-9001, 53/udp]
    extra_hosts: ["plc:192.0.2.7", "host.docker.internal:host-gateway", "six=::1"]
    gpus: all
    group_add: [dialout]
    healthcheck: {test: probe || exit 1, interval: 90s, timeout: 1.5s, retries: 3, start_period: 1h, start_interval: 500ms}
    hostname: till
    init: true
    ipc: shareable
    labels: {tier: ""}
    logging: {driver: local, options: {max-size: 1m}}
    mem_limit: 64m
    mem_reservation: 32m
    mem_swappiness: 10
    memswap_limit: -1
    oom_kill_disable: true
    oom_score_adj: -500
    pid: host
    pids_limit: 100
    ports: ["127.0.0.1:8080:80", "8081:80", "5353:53/udp", "443"]
    privileged: true
    read_only: true
    restart: on-failure:5
    runtime: crun
    security_opt: ["no-new-privileges:true", "seccomp:unconfined", systempaths=unconfined]
    shm_size: 1m
    stdin_open: true
    stop_grace_period: 1m30s
    stop_signal: SIGINT
    storage_opt: {size: 1G}
    sysctls: {net.core.somaxconn: 1024}
    tmpfs: [/run, "/tmp:size=1m"]
    tty: true
    ulimits: {nproc: 50, nofile: {soft: 10, hard: 20}, core: 0}
    user: "1000:20"
    userns_mode: host
    volumes:
      - data:/data:z
      - /srv/logs:/logs:ro
      - /mnt:/mnt:rslave
      - {type: volume, source: data, target: /part, read_only: true, volume: {subpath: part, nocopy: true}}
      - {type: tmpfs, target: /scratch, tmpfs: {size: 2m, mode: 0o700}}
    working_dir: /srv
volumes:
  data:
