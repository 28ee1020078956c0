"""The management server: authentication, throttling, jobs and injected faults."""

import base64
import hashlib
import hmac
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal, get_args

import msgspec

from elbowroom.kube.meta import utc_now
from elbowroom.sandbox.cloud import addresses, cks, cks_scaling, compute, listing, network, tags
from elbowroom.sandbox.cloud.parameters import check, configure, lookup, number, required
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record, public

Effect = Literal["refuse", "lose-request", "lose-reply", "fail-job", "fail-midway"]

_UNESCAPED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_*")
_DATE = "%Y-%m-%dT%H:%M:%S%z"
# Also the answer to a command that the server does not have.
_UNVERIFIED = "unable to verify user credentials and/or request signature"


class Dropped(Exception):
    """The connection is to be closed without a reply."""


@dataclass
class Fault:
    # A command's name, or * for any.
    command: str
    effect: Effect
    times: int = 1
    code: int = 530
    text: str = "The simulator was told to fail this call"


@dataclass
class _PendingJob:
    job: Record
    deferred: Deferred
    due: float
    fault: Fault | None


class Simulator:
    def __init__(self, key: str, secret: str) -> None:
        self.state = CloudTables()
        self.faults: list[Fault] = []
        # The commands that were let through, and how many of them were writes.
        self.calls: Counter[str] = Counter()
        self.writes: Counter[str] = Counter()
        # Called after each job.
        self.observers: list[Callable[[], None]] = []
        self._key = key
        self._secret = secret
        self._pending: list[_PendingJob] = []
        self._window = (0.0, 0)
        self._commands: dict[str, Callable[[CloudTables, Form], Record | Deferred]] = {
            **{name: partial(listing.list_kind, kind) for name, kind in listing.KINDS.items()},
            "listTags": tags.list_tags,
            "createTags": tags.create_tags,
            "deleteTags": tags.delete_tags,
            "deployVirtualMachine": compute.deploy,
            "destroyVirtualMachine": compute.destroy,
            "destroyVolume": compute.destroy_volume,
            "getVirtualMachineUserData": compute.read_user_data,
            "listNics": listing.list_nics,
            "startVirtualMachine": partial(compute.power, to="Running"),
            "rebootVirtualMachine": partial(compute.power, to="Running"),
            "stopVirtualMachine": partial(compute.power, to="Stopped"),
            "createFirewallRule": network.create_firewall,
            "createPortForwardingRule": network.create_forward,
            "createLoadBalancerRule": network.create_load_balancer,
            "associateIpAddress": addresses.associate,
            "disassociateIpAddress": addresses.disassociate,
            "createNetworkACLList": network.create_acl,
            "deleteNetworkACLList": network.delete_acl,
            "createNetworkACL": network.create_acl_item,
            "deleteFirewallRule": partial(network.delete_rule, kind="firewallrule"),
            "deletePortForwardingRule": partial(network.delete_rule, kind="portforwardingrule"),
            "deleteNetworkACL": partial(network.delete_rule, kind="networkacl"),
            "scaleKubernetesCluster": cks_scaling.scale,
            "addNodesToKubernetesCluster": cks_scaling.add_nodes,
            "removeNodesFromKubernetesCluster": cks_scaling.remove_nodes,
            "createKubernetesCluster": cks.create,
            "deleteKubernetesCluster": cks.delete,
            "startKubernetesCluster": cks.start,
            "getKubernetesClusterConfig": cks.kubeconfig,
            "listCapabilities": _capabilities,
            "listAsyncJobs": self._list_jobs,
            "queryAsyncJobResult": lambda state, form: public(lookup(state, "job", form, "jobid")),
            "simulateFault": self._add_fault,
            "simulateSettings": configure,
            "simulateShell": _run_in_vm,
        }

    def handle(self, received: Mapping[str, str]) -> tuple[int, bytes]:
        self.run_due_jobs()
        form = {name.lower(): value for name, value in received.items()}
        command = form.get("command", "error")
        try:
            self._authenticate(received, form)
            self._throttle()
            status, reply = 200, self._dispatch(command, form)
        except ApiRefusal as refusal:
            status, reply = refusal.code, _error(refusal)
        return status, msgspec.json.encode({f"{command.lower()}response": reply})

    def run_due_jobs(self, *, all: bool = False) -> None:
        now = time.monotonic()
        due = [each for each in self._pending if all or each.due <= now]
        for pending in due:
            self._pending.remove(pending)
            self._run(pending)
            for observer in self.observers:
                observer()

    def _dispatch(self, command: str, form: Form) -> Record:
        if self.state.settings.denies(command):
            text = f"The API [{command}] does not exist or is not available for the account."
            raise ApiRefusal(432, text)
        if command not in self._commands or self.state.settings.lacks(command):
            raise ApiRefusal(401, _UNVERIFIED)
        check(command, form)
        if self.state.settings.maintenance and _has_job(command):
            cause = "Maintenance or Shutdown has been initiated on this management server"
            raise ApiRefusal(503, f"{cause}. Can not accept new jobs")
        fault = self._take_fault(command)
        if fault and fault.effect == "refuse":
            raise ApiRefusal(fault.code, fault.text)
        if fault and fault.effect == "lose-request":
            raise Dropped
        self.calls[command] += 1
        try:
            reply = self._commands[command](self.state, form)
            return self._start(command, reply, fault) if isinstance(reply, Deferred) else reply
        finally:
            if fault and fault.effect == "lose-reply":
                raise Dropped

    def _take_fault(self, command: str) -> Fault | None:
        for fault in () if command.startswith("simulate") else self.faults:
            applies = _has_job(command) or not fault.effect.startswith("fail")
            if fault.times > 0 and fault.command in (command, "*") and applies:
                fault.times -= 1
                return fault
        return None

    def _start(self, command: str, deferred: Deferred, fault: Fault | None) -> Record:
        self.writes[command] += 1
        id = self.state.new_id()
        # CloudStack lists no job of CKS with the cluster that it is about.
        about = "" if "Kubernetes" in command else deferred.id
        job = self.state.tables["job"][id] = {
            "jobid": id,
            "cmd": f"org.apache.cloudstack.api.command.user.{command[0].upper()}{command[1:]}Cmd",
            "created": utc_now().strftime(_DATE),
            "jobstatus": 0,
            "jobprocstatus": 0,
            "jobresultcode": 0,
            **({"jobinstanceid": about} if about else {}),
        }
        settings = self.state.settings
        slow = command in ("deployVirtualMachine", "scaleKubernetesCluster")
        due = time.monotonic() + (settings.deploy_seconds if slow else settings.job_seconds)
        self._pending.append(_PendingJob(job, deferred, due, fault))
        return {"jobid": id} | ({"id": deferred.id} if deferred.created else {})

    def _run(self, pending: _PendingJob) -> None:
        fault = pending.fault
        self.state.fail_midway = fault is not None and fault.effect == "fail-midway"
        try:
            if fault and fault.effect == "fail-job":
                raise ApiRefusal(fault.code, fault.text)
            outcome = {"jobstatus": 1, "jobresult": pending.deferred.work()}
        except ApiRefusal as refusal:
            pending.deferred.undo()
            outcome = {"jobstatus": 2, "jobresultcode": 530, "jobresult": _error(refusal)}
        self.state.fail_midway = False
        pending.job.update(outcome, jobresulttype="object", completed=utc_now().strftime(_DATE))

    def _authenticate(self, received: Mapping[str, str], form: Form) -> None:
        # Written apart from the client's signing, so that each checks the other.
        pairs = sorted(pair for pair in received.items() if pair[0].lower() != "signature")
        text = "&".join(f"{name}={_escaped(value)}" for name, value in pairs).lower()
        digest = hmac.new(self._secret.encode(), text.encode(), hashlib.sha1).digest()
        signed = hmac.compare_digest(base64.b64encode(digest), form.get("signature", "").encode())
        if not signed or form.get("apikey") != self._key or _expired(form):
            raise ApiRefusal(401, _UNVERIFIED)

    def _throttle(self) -> None:
        now, (began, count) = time.monotonic(), self._window
        self._window = began, count = (now, 1) if now - began >= 1 else (began, count + 1)
        if 0 < self.state.settings.api_limit < count:
            retry = f"please retry after {int((began + 1 - now) * 1000) + 1} ms."
            raise ApiRefusal(429, f"The given user has reached his/her account api limit, {retry}")

    def _list_jobs(self, state: CloudTables, form: Form) -> Record:
        return listing.page(state, "asyncjobs", [each.job for each in self._pending], form)

    def _add_fault(self, state: CloudTables, form: Form) -> Record:
        fault = {"command": required(form, "call"), "effect": required(form, "effect")}
        if fault["effect"] not in get_args(Effect):
            raise ApiRefusal(431, f"effect must be one of {', '.join(get_args(Effect))}")
        added = msgspec.convert(fault, Fault)
        added.times, added.code = number(form, "times", 1), number(form, "code", added.code)
        added.text = form.get("text", added.text)
        self.faults = [each for each in self.faults if each.command != added.command] + [added]
        return {"success": True}


def _has_job(command: str) -> bool:
    return not command.startswith(("list", "get", "query", "simulate"))


def _capabilities(state: CloudTables, form: Form) -> Record:
    capability = {
        "cloudstackversion": state.settings.version,
        "allowuserexpungerecovervm": state.settings.may_expunge,
        "allowuserexpungerecovervolume": state.settings.may_expunge_volumes,
        "allowuserviewdestroyedvm": state.settings.may_view_destroyed,
        "kubernetesserviceenabled": state.settings.cks_enabled,
    }
    return {"capability": capability}


def _run_in_vm(state: CloudTables, form: Form) -> Record:
    """Record a line typed in a VM's shell. Only `kubeadm join` has any effect."""
    for vm in state.where("virtualmachine", name=required(form, "name"), state="Running"):
        vm["_typed"] = required(form, "line")
        return {"success": True}
    raise ApiRefusal(431, f"No running VM is named {form['name']}")


def _error(refusal: ApiRefusal) -> Record:
    return {"uuidList": [], "errorcode": refusal.code, "errortext": refusal.text}


def _escaped(value: str) -> str:
    if _UNESCAPED.issuperset(raw := value.encode()):
        return value
    return "".join(chr(byte) if byte in _UNESCAPED else f"%{byte:02X}" for byte in raw)


def _expired(form: Form) -> bool:
    if form.get("signatureversion") != "3":
        return False
    try:
        return datetime.strptime(form.get("expires", ""), _DATE) < utc_now()  # noqa: DTZ007
    except ValueError:
        return True
