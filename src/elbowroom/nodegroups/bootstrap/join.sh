#!/bin/sh
# Usage: join.sh KUBEADM_CONFIG [VOLUME_GROUP BYTES]...
set -eu
config=$1
shift

# The first whole disk of at least $1 bytes that has no partition, holder, mount or signature.
empty_disk() {
    lsblk --nodeps --noheadings --bytes --paths --output NAME,SIZE,TYPE,RO | sort -V |
    while read -r device size type read_only; do
        [ "$type $read_only" = "disk 0" ] && [ "$size" -ge "$1" ] || continue
        case $device in /dev/zram*) continue ;; esac
        uses=$(lsblk --noheadings --raw --output TYPE,MOUNTPOINT "$device") || continue
        signatures=$(wipefs --no-act "$device") || continue
        if [ "${uses% }" = disk ] && [ -z "$signatures" ]; then
            echo "$device"
            break
        fi
    done
}

while [ $# -gt 0 ]; do
    if ! vgs "$1" >/dev/null 2>&1; then
        device=$(empty_disk "$2")
        if [ -z "$device" ]; then
            echo "elbowroom: no empty disk of $2 bytes for volume group $1" >&2
            exit 1
        fi
        vgcreate "$1" "$device"
    fi
    shift 2
done

instance=$(cloud-init query v1.instance_id)
case $instance in '' | *[!A-Za-z0-9-]*)
    echo "elbowroom: cloud-init gives no usable instance id" >&2
    exit 1
esac
sed -i "s/@INSTANCE_ID@/$instance/" "$config"
kubeadm join --config "$config"
rm -f "$config"
