name: Long_Forms
services:
  camera:
    image: camera
    platform: linux/arm64
    annotations: {note: 1}
    attach: false
    build:
      context: ./camera
      dockerfile: build/Dockerfile
      args: {MODE: fast, UNSET: }
      additional_contexts: {assets: ../assets, base: "docker-image://alpine"}
      cache_from: [camera:old]
      cache_to: ["type=inline"]
      entitlements: [network.host]
      extra_hosts: {mirror: 10.0.0.3}
      labels: {stage: 2}
      network: host
      no_cache: true
      platforms: [linux/arm64, linux/amd64]
      privileged: true
      provenance: true
      pull: true
      sbom: false
      secrets: [key]
      shm_size: 1g
      ssh: [default]
      tags: [camera:new]
      target: run
      ulimits: {nofile: {soft: 1, hard: 2}}
    develop:
      watch: [{path: ./src, action: sync, target: /src, ignore: "*.o"}]
    blkio_config:
      weight: 300
      weight_device: [{path: /dev/sda, weight: 400}]
      device_read_bps: [{path: /dev/sda, rate: 12mb}]
      device_write_iops: [{path: /dev/sda, rate: 30}]
    cap_add: [NET_ADMIN]
    cap_drop: [ALL]
    cgroup: host
    cgroup_parent: hall.slice
    command: [run, "a b"]
    configs: [{source: motd, target: /etc/motd, uid: "1", gid: "2", mode: 0440}]
    cpu_count: 2
    cpu_percent: 50
    cpu_period: 100000
    cpu_quota: "50000"
    cpu_rt_period: 1000
    cpu_rt_runtime: 400
    cpu_shares: 512
    cpus: 0.3
    cpuset: 0-1
    credential_spec: {file: spec.json}
    depends_on:
      store: {condition: service_healthy, restart: true}
      setup: {condition: service_completed_successfully, required: false}
    device_cgroup_rules: ["c 81:* rmw"]
    devices:
      - {source: "/dev/serial/by-path/usb-0:1.2:1.0", target: /dev/radio, permissions: rw}
    dns: [10.0.0.1, ""]
    dns_opt: [use-vc]
    domainname: hall.example
    entrypoint: []
    external_links: ["legacy:db"]
    extra_hosts: {plc: [10.0.0.9, "::9"]}
    group_add: [video, 44]
    gpus: [{driver: nvidia, count: 1}]
    hostname: cam
    init: false
    ipc: shareable
    isolation: default
    mac_address: 02:00:00:00:00:01
    mem_reservation: 32m
    mem_swappiness: 10
    memswap_limit: -1
    networks:
      field: {aliases: [cam], ipv4_address: 10.1.0.5, priority: 2, gw_priority: 1, interface_name: eth7}
      lan:
    oom_kill_disable: true
    oom_score_adj: -500
    pids_limit: 100
    ports:
      - {name: web, target: 80, published: 8080, host_ip: 127.0.0.1, app_protocol: http, mode: host}
      - {target: "554", published: 8554-8556, protocol: udp}
    post_start: [{command: "warm up", user: root, environment: [A=1]}]
    pre_stop: [{command: [flush]}]
    privileged: "false"
    runtime: runc
    secrets: [{source: token, target: api, mode: "0400"}]
    security_opt: ["no-new-privileges:true"]
    stdin_open: true
    stop_signal: SIGINT
    storage_opt: {size: 1G}
    sysctls: {net.core.somaxconn: 1024}
    tmpfs: [/run, /tmp]
    tty: true
    ulimits: {nofile: {soft: 1024, hard: "2048"}, memlock: -1}
    use_api_socket: true
    user: "1000:1000"
    userns_mode: host
    uts: host
    volumes:
      - {type: bind, source: frames, target: /frames/, read_only: true, bind: {propagation: rslave}}
      - {type: volume, source: clips, target: /clips, volume: {nocopy: true, subpath: day}}
      - {type: tmpfs, target: /cache, tmpfs: {size: 10m, mode: 01777}}
      - {type: image, source: weights, target: /weights, image: {subpath: v1}}
    working_dir: /srv
    x-note: kept in the model
  store:
    image: store
    healthcheck: {test: [CMD, probe], retries: 3, start_interval: 2s}
    volumes: ["old:/old"]
    deploy:
      mode: replicated
      replicas: 2
      endpoint_mode: dnsrr
      labels: [tier=data]
      placement:
        constraints: [node.labels.disk==ssd]
        preferences: [{spread: node.labels.hall}]
        max_replicas_per_node: 1
      resources:
        limits: {cpus: "1.5", memory: 1G, pids: 50}
        reservations:
          memory: 128M
          devices: [{capabilities: [gpu], device_ids: ["0"]}, {capabilities: [tpu]}]
          generic_resources: [{discrete_resource_spec: {kind: slot, value: 2}}]
      restart_policy: {condition: on-failure, delay: 5s, max_attempts: 0, window: 120s}
      update_config: {parallelism: 0, order: start-first, max_failure_ratio: 0.1, monitor: 60s}
      rollback_config: {delay: 1s, failure_action: pause}
  setup:
    build: {dockerfile_inline: "FROM scratch\n"}
    scale: 0
    healthcheck: {disable: true}

networks:
  field:
    driver: macvlan
    driver_opts: {parent: eth0, mtu: 1400}
    attachable: true
    internal: true
    enable_ipv6: false
    labels: [zone=ot]
    ipam:
      driver: default
      config: [{subnet: 10.1.0.0/24, gateway: 10.1.0.1, ip_range: 10.1.0.0/28, aux_addresses: {plc: 10.1.0.9}}]
  lan: {external: true}
volumes:
  clips: {driver: local, driver_opts: {type: none, o: bind, device: ./clips}, labels: {keep: true}}
  old: {external: {name: old-data}}
secrets:
  key: {file: key.pem}
  token: {environment: TOKEN}
configs:
  motd: {file: motd.txt, name: greeting}
