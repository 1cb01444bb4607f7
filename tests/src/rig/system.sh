#!/bin/bash
# system.sh SYSTEM DISK: gives a gateway's mount namespace the programs and settings of another Debian.
set -eu
system=$1 disk=$2
mkdir -p "$disk"/{etc,etc-work,var-lib}

mount -t overlay -o "lowerdir=$system/etc,upperdir=$disk/etc,workdir=$disk/etc-work" overlay /etc
mount --bind "$disk/var-lib" /var/lib
mount --bind -o ro "$system/usr" /usr
