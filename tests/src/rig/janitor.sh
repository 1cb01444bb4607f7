#!/bin/bash
# janitor.sh FOLDER: removes a rig's folder and cgroups once standard input closes, as it does however
# the rig's owner ends. This script and every host of the rig hold a shared lock on FOLDER/lock.

remove() {
    local cgroup container cgroups=(/sys/fs/cgroup/{,*/}"${1##*/}")
    # Podman has no setting for its containers' parent.
    for container in "$1"/gw*/var-lib/containers/storage/overlay-containers/*/; do
        [[ -d $container ]] && cgroups+=(/sys/fs/cgroup/{,*/}libpod_parent/libpod-"$(basename "$container")")
    done
    for container in "$1"/gw*/{docker/containers,var-lib/containers/storage/overlay-containers}/*/; do
        [[ -d $container ]] && cgroups+=(/sys/fs/cgroup/{,*/}covey_elastic/{,libpod-}"$(basename "$container")")
    done
    for cgroup in "${cgroups[@]}"; do
        # A cgroup stays busy for a moment after its last process.
        for _ in {1..50}; do
            [[ -d $cgroup ]] || break
            find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
        done
    done
    rm -rf --one-file-system "$1"
}

# The lock gets its name only when held, so that no other janitor takes this rig for abandoned.
exec 9>"$1/lock.new"
flock --shared 9
mv "$1/lock.new" "$1/lock"
echo ready

# Rigs whose janitor was killed too, or lost its power.
for other in "${1%/*}"/covey-rig-*; do
    if [[ -O $other && ! -L $other && -f $other/lock ]] && flock --nonblock 8 8<"$other/lock"; then
        remove "$other"
    fi
done 2>/dev/null

read -r _
flock 9
remove "$1"
