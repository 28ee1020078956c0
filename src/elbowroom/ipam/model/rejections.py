"""Finds settings with which a component that every new node needs would exit at its start."""

from collections.abc import Iterator
from typing import NamedTuple

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import controller_manager, flannel, kube_proxy


class Rejection(NamedTuple):
    component: str
    # Where the setting is, as `Kind/key`.
    object: str
    problem: str
    remedy: str

    @property
    def message(self) -> str:
        return f"{self.component} exits at its start: {self.problem}"

    @property
    def fix(self) -> str:
        return f"{self.object}: {self.remedy}"


def rejections(snapshot: Snapshot) -> Iterator[Rejection]:
    for settings in controller_manager.settings_of(snapshot):
        if problem := controller_manager.rejection(settings):
            remedy = "correct that flag on every replica, and with kubeadm in kubeadm-config too"
            yield Rejection(components.CONTROLLER_MANAGER, settings.object, problem, remedy)
    for query in flannel.CONFIGS:
        for config_map in snapshot[query]:
            if problem := flannel.rejection(config_map):
                remedy = "correct net-conf.json, or delete the ConfigMap if flannel is not in use"
                yield Rejection("flannel", f"ConfigMap/{config_map.key}", problem, remedy)
    for proxy in kube_proxy.configured(snapshot):
        if problem := proxy.rejection:
            remedy = "correct that setting; with several pod ranges, set detectLocalMode: NodeCIDR"
            yield Rejection(components.KUBE_PROXY, proxy.object, problem, remedy)
