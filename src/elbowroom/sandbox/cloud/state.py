"""What the simulated cloud holds. Records have the API's shapes; a key with `_` is private."""

import random
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]
Form = dict[str, str]

_SINCE_4_21 = ("addNodesToKubernetesCluster", "removeNodesFromKubernetesCluster")


class ApiRefusal(Exception):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code
        self.text = text


@dataclass
class Deferred:
    """The result of an async command: its job's work, and the object that the job is about."""

    work: Callable[[], Record]
    id: str = ""
    # Whether the object is new, and so its id is in the first reply.
    created: bool = False
    # Runs if the job fails.
    undo: Callable[[], object] = lambda: None


@dataclass
class CloudSettings:
    job_seconds: float = 0
    deploy_seconds: float = 0
    page_size: int = 500
    # Calls in each second; 0 for no throttling.
    api_limit: int = 0
    vm_limit: int = 500
    version: str = "4.22.1.0"
    # allow.user.expunge.recover.vm, allow.user.expunge.recover.volume and
    # allow.user.view.destroyed.vm.
    may_expunge: bool = False
    may_expunge_volumes: bool = True
    may_view_destroyed: bool = False
    # The commands that the account's role lacks, with commas.
    denied_commands: str = ""
    # Whether the management server is in maintenance, and so takes no jobs.
    maintenance: bool = False
    max_user_data: int = 32768
    cks_max_size: int = 10
    etcd_start_port: int = 50000
    cks_enabled: bool = True
    # The CKS cluster whose VMs join the sandbox, if any.
    cks_joins: str = ""
    # Where the management server's SSH connections to a cluster come from.
    cks_management_address: str = "203.0.113.1"
    # The time between two passes of CKS's status scanner.
    cks_scan_seconds: float = 30
    # Whether CKS finds no host with capacity for another node.
    cks_hosts_full: bool = False
    # Whether CKS has the fix that is proposed for scaling with external nodes. No release has it.
    cks_patched: bool = False
    # Whether CKS is so old that a missing firewall rule breaks a scale.
    cks_old: bool = False
    # What a failed scale leaves. From 4.23 on, these are False and Running.
    cks_keeps_failed_vms: bool = True
    cks_failed_state: str = "Alert"

    def denies(self, command: str) -> bool:
        return command in self.denied_commands.split(",")

    def lacks(self, command: str) -> bool:
        """Whether the server has no such command, because CKS is off or too old."""
        off = "Kubernetes" in command and not self.cks_enabled
        return off or (command in _SINCE_4_21 and self.is_older_than(4, 21))

    def is_older_than(self, major: int, minor: int) -> bool:
        return [int(part) for part in re.findall(r"\d+", self.version)[:2]] < [major, minor]


@dataclass
class CloudTables:
    settings: CloudSettings = field(default_factory=CloudSettings)
    # By the key under which the API lists them, and by id, oldest first.
    tables: dict[str, dict[str, Record]] = field(default_factory=lambda: defaultdict(dict))
    # The ids of expunged VMs, whose rows CloudStack's database keeps.
    expunged: set[str] = field(default_factory=set)
    # Set while a job runs that is to fail half-way.
    fail_midway: bool = False
    # When CKS's status scanner last ran.
    cks_scanned: float = field(default_factory=time.monotonic)
    _ids: random.Random = field(default_factory=lambda: random.Random(0))
    _serial: int = 0

    def new_id(self) -> str:
        return str(uuid.UUID(int=self._ids.getrandbits(128), version=4))

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    def add(self, kind: str, /, **fields: Any) -> Record:
        record = {"id": self.new_id(), **fields}
        self.tables[kind][record["id"]] = record
        return record

    def remove(self, kind: str, record: Record) -> None:
        self.tables[kind].pop(record["id"], None)

    def where(self, kind: str, /, **fields: object) -> list[Record]:
        found = list(self.tables[kind].values())
        for name, value in fields.items():
            found = [record for record in found if record.get(name) == value]
        return found

    def named(self, kind: str, name: str) -> Record:
        [record] = self.where(kind, name=name)
        return record

    def get(self, kind: str, id: str, parameter: str = "id") -> Record:
        if id not in self.tables[kind]:
            raise ApiRefusal(
                431,
                f"Invalid parameter {parameter} value={id} due to incorrect long value format, or"
                " entity does not exist or due to incorrect parameter annotation for the field in"
                " api cmd class.",
            )
        return self.tables[kind][id]


def public(record: Record) -> Record:
    return {key: value for key, value in record.items() if not key.startswith("_")}
