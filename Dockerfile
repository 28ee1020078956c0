# One image for the operator, the agent and the CLI. BASE is Debian 12; newer ones are not tested.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python3 -m venv /opt/elbowroom \
    && /opt/elbowroom/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/elbowroom/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        btrfs-progs ca-certificates e2fsprogs kmod lvm2 mount python3 thin-provisioning-tools \
        util-linux xfsprogs \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
# A container has no udev to wait for, and no dmeventd that would outlive it.
# The host's lvmpolld would finish a pvmove with the host's LVM, which may see other disks.
# The kubelet puts a loop device over each raw volume, in which a pod may run an LVM of its own.
RUN printf '%s\n' \
    'activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }' \
    'devices { obtain_device_list_from_udev = 0 global_filter = ["r|^/dev/loop|"] }' \
    'global { use_lvmpolld = 0 }' \
    >/etc/lvm/lvmlocal.conf
COPY --from=build /opt/elbowroom /opt/elbowroom
ENV PATH=/opt/elbowroom/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The agent's pod runs as root instead.
USER 65532:65532
ENTRYPOINT ["elbowroom"]
