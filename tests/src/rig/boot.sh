#!/bin/bash
# boot.sh DISK: gives a gateway's mount namespace its own copy of what gateways must not share.
set -eu
disk=$1
mkdir -p "$disk"/{dev,etc-docker,srv} /etc/docker

resolver=$(readlink -m /etc/resolv.conf)
mount -t tmpfs -o mode=755 tmpfs /run
ln -s "$disk/docker.sock" /run/docker.sock
mount --bind "$disk/etc-docker" /etc/docker # holds the engine's identity
mount --bind "$disk/srv" /srv

# Nothing listens on the router, so look-ups fail at once and stay inside the rig.
echo "nameserver $2" >/run/rig-resolv.conf
if [[ $resolver == /run/* ]]; then install -D /dev/null "$resolver"; fi
mount --bind /run/rig-resolv.conf "$resolver"

# sysfs shows the links of whoever mounted it. Replacing all of /sys would hide the cgroups.
mkdir /run/sys
mount -t sysfs sysfs /run/sys
for links in class/net devices/virtual/net; do mount --bind "/run/sys/$links" "/sys/$links"; done

mkdir /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
mkdir /run/dev/{pts,shm}
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} "$disk/dev/." /run/dev
mount -t devpts -o newinstance,ptmxmode=666 devpts /run/dev/pts
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev
