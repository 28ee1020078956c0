"""Carries out the steps that `plan` prints. Objects, values and commands come from their words."""

import contextlib
import json
import re
import sys
from pathlib import Path

from elbowroom.kube import yamltext
from tests.lab import stock
from tests.support.waiting import eventually

_WITH_ELBOWROOM = f"PATH={Path(sys.executable).parent}:$PATH;"


async def elbowroom(lab, arguments):
    return await lab.attempt("exec", "--", "sh", "-c", f"{_WITH_ELBOWROOM} elbowroom {arguments}")


async def carry_out(lab, step):
    for pattern, action in _ACTIONS.items():
        if found := re.match(pattern, step):
            return await action(lab, *found.groups())
    raise AssertionError(f"cannot follow: {step}")


@contextlib.asynccontextmanager
async def editing(lab, namespace, name, key):
    """The mapping under a ConfigMap's key. JSON is YAML too."""
    stored = await lab.get("configmap", name, f"-n={namespace}")
    [settings] = yamltext.load_all(stored["data"][key])
    yield settings
    patch = json.dumps({"data": {key: json.dumps(settings)}})
    await lab.kubectl("patch", "configmap", name, f"-n={namespace}", "-p", patch)


async def _reader_of(lab, namespace, config_map):
    [daemon] = [
        each
        for each in (await lab.get("daemonsets", f"-n={namespace}"))["items"]
        for volume in each["spec"]["template"]["spec"]["volumes"]
        if volume.get("configMap", {}).get("name") == config_map
    ]
    return daemon


async def _set_the_managers_flag(lab, namespace, pod, flag, value, section, config_map):
    node = (await lab.get("pod", pod, f"-n={namespace}"))["spec"]["nodeName"]
    number = int(node.removeprefix("node"))
    text = await lab.on_node(number, "cat", stock.MANAGER_MANIFEST)
    text = re.sub(rf"--{flag}=\w+", f"--{flag}={value}", text)
    await stock.write_on_node(lab, number, stock.MANAGER_MANIFEST, text)
    async with editing(lab, namespace, config_map, "ClusterConfiguration") as settings:
        settings[section] = {"extraArgs": [{"name": flag, "value": value}]}

    async def restarted():
        pods = await lab.get("pods", f"-n={namespace}", "--field-selector=status.phase=Running")
        return f"--{flag}={value}" in json.dumps(pods)

    await eventually(restarted, seconds=lab.patience_seconds, every=2)


async def _run_and_start(lab, command, program):
    await lab.outside("sh", "-c", f"{_WITH_ELBOWROOM} {command}")
    lab.start("operator", "sh", "-c", f"{_WITH_ELBOWROOM} exec {program}")


async def set_in_file(lab, namespace, name, field, key, value):
    async with editing(lab, namespace, name, key) as settings:
        settings[field] = value


async def _set_and_delete_pods(lab, namespace, name, field, key, value):
    await set_in_file(lab, namespace, name, field, key, value)
    labels = (await _reader_of(lab, namespace, name))["spec"]["selector"]["matchLabels"]
    selector = ",".join(map("=".join, labels.items()))
    await lab.kubectl("delete", "pods", f"-n={namespace}", "-l", selector)


async def _set_and_restart(lab, namespace, name, field, value, program):
    await set_in_file(lab, namespace, name, field, "config.conf", value)
    daemon = (f"daemonset/{program}", f"-n={namespace}")
    await lab.kubectl("rollout", "restart", *daemon)
    await lab.kubectl("rollout", "status", *daemon, f"--timeout={lab.patience_seconds}s")


_KEY = r"([\w-]+)/([\w-]+)"
WIDEN = rf"ConfigMap/{_KEY}: widen (\w+) in (\S+) to (\S+), .* delete all of flannel's pods"
_ACTIONS = {
    rf"Pod/{_KEY}: .* set --([\w-]+)=(\w+) on every kube-controller-manager replica, and with"
    r" kubeadm in (\w+)\.extraArgs of (\S+) too": _set_the_managers_flag,
    r"run `(.+?)`, and start `(.+?)`": _run_and_start,
    WIDEN: _set_and_delete_pods,
    rf"ConfigMap/{_KEY}: set (\w+): (\w+) and restart ([\w-]+)": _set_and_restart,
}
