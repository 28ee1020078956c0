"""CKS's commands that add and remove nodes. Every failure of theirs has the code 530.

Where CKS waits an hour for a node before it fails, the simulator fails at once.
"""

from collections.abc import Callable

from elbowroom.sandbox.cloud import cks
from elbowroom.sandbox.cloud.cks_rules import FIRST_PORT, ClusterRules, UncaughtCksError
from elbowroom.sandbox.cloud.parameters import flag, items, lookup, number
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record


def scale(state: CloudTables, form: Form) -> Deferred:
    cluster, named = _arguments(state, form)
    if "autoscalingenabled" in form:
        enabled = flag(form, "autoscalingenabled")
        return cks.job(state, cluster, lambda: cluster.update(autoscalingenabled=enabled))
    size = cluster["size"] - len(named) if named else number(form, "size")

    def work() -> None:
        rules, more = ClusterRules(state, cluster), size - cluster["size"]
        try:
            if more > 0:
                _scale_up(state, cluster, rules, more)
            elif more < 0 and named:
                _scale_down(state, cluster, rules, [x for x in rules.vms("worker") if x in named])
            # By size it keeps that many workers, though the size counts external nodes too.
            elif more < 0 and (surplus := rules.vms("worker")[size:]):
                _scale_down(state, cluster, rules, surplus)
        except UncaughtCksError:
            raise
        except ApiRefusal as error:
            cluster["state"] = state.settings.cks_failed_state
            failed = f"Scaling failed for Kubernetes cluster : {cluster['name']}"
            raise ApiRefusal(530, f"{failed}, {error.text}") from None
        cluster.update(size=size, state="Running")

    refusal = _scale_refusal(state, cluster, form, named, size)
    return _begin(state, cluster, "Scaling", refusal, work)


def add_nodes(state: CloudTables, form: Form) -> Deferred:
    cluster, vms = _arguments(state, form)
    valid = [
        vm
        for vm in vms
        if state.tables["template"][vm["templateid"]]["forcks"]
        if vm["_network"] == cluster["networkid"] and vm["id"] not in cluster["_map"]
    ]
    refusal = "" if valid else "No valid nodes found to be added to the Kubernetes cluster"
    refusal = refusal or _without_address(state, cluster)
    return _begin(state, cluster, "Importing", refusal, lambda: add_external(state, cluster, valid))


def add_external(state: CloudTables, cluster: Record, vms: list[Record]) -> None:
    """Add VMs as external nodes. One that fails is left out, and the job still succeeds."""
    rules = ClusterRules(state, cluster)
    cluster["state"] = "Running"
    for vm in vms:
        port = FIRST_PORT + cluster["controlnodes"] + cluster["size"]
        try:
            if rules.has_firewall:
                rules.open(range(port, port + 1))
            if rules.ip:
                rules.forward(port, vm)
            if state.fail_midway or not rules.reaches(port, vm):
                raise ApiRefusal(530, "the node cannot be reached over SSH")
        except ApiRefusal:
            rules.revoke_firewall(port)
            rules.revoke_all_of(vm)
            continue
        vm.update(_userdata="#cloud-config\n# Written by CKS.\n", _boots=vm["_boots"] + 1)
        cluster["_map"][vm["id"]] = "external"
        cluster["size"] += 1
        cks.join(cluster, [vm])


def remove_nodes(state: CloudTables, form: Form) -> Deferred:
    """Remove nodes. As in CKS, any VM is accepted, in the cluster or not, and lowers the size."""
    cluster, vms = _arguments(state, form)

    def work() -> None:
        rules = ClusterRules(state, cluster)
        cluster["state"] = "Running"
        for vm in vms:
            if state.fail_midway or not (rules.reaches_control_node() and rules.can_reset(vm)):
                raise ApiRefusal(530, "Failed to remove node(s) from Kubernetes cluster")
            rules.revoke_all_of(vm)
            cluster["_map"].pop(vm["id"], None)
            # It resets the VM, and then deletes the node that has the VM's display name.
            if vm["name"] in cluster["_nodes"]:
                cluster["_nodes"][vm["name"]] = False
            cluster["_nodes"].pop(vm["displayname"].lower(), None)
            cluster["size"] -= 1

    return _begin(state, cluster, "RemovingNodes", _without_address(state, cluster), work)


def _arguments(state: CloudTables, form: Form) -> tuple[Record, list[Record]]:
    cluster = lookup(state, "kubernetescluster", form, "id")
    return cluster, [state.get("virtualmachine", id, "nodeids") for id in items(form, "nodeids")]


def _begin(
    state: CloudTables, cluster: Record, busy: str, refusal: str, work: Callable[[], None]
) -> Deferred:
    """Return a job that keeps the cluster in state `busy`, or that fails with `refusal`."""
    before, began = cluster["state"], False

    def run() -> None:
        nonlocal began
        if refusal:
            raise ApiRefusal(530, refusal)
        began = True
        work()

    def undo() -> None:
        if not (began or refusal):
            cluster["state"] = before

    if not refusal:
        cluster["state"] = busy
    deferred = cks.job(state, cluster, run)
    deferred.undo = undo
    return deferred


def _without_address(state: CloudTables, cluster: Record) -> str:
    network = state.tables["network"][cluster["networkid"]]
    text = f"Failed to retrieve public IP for the network: {network['name']}"
    return "" if ClusterRules(state, cluster).ip else text


def _scale_refusal(
    state: CloudTables, cluster: Record, form: Form, named: list[Record], size: int
) -> str:
    settings, name = state.settings, cluster["name"]
    roles = [cluster["_map"].get(vm["id"]) for vm in named]
    held = len(ClusterRules(state, cluster).vms("worker", "external"))
    vms = sum(vm["state"] not in ("Destroyed", "Error") for vm in state.where("virtualmachine"))
    failed = f"Scaling failed for Kubernetes cluster : {name}"
    if cluster["state"] != "Running":
        return f"Kubernetes cluster {name} is in {cluster['state']} state and can not be scaled"
    if named and "size" in form:
        return "nodeids can not be passed along with clustersize or service offering"
    if not set(roles) <= {"worker", "external"}:
        return "Invalid node ids"
    if settings.cks_patched and "external" in roles:
        remedy = "use removeNodesFromKubernetesCluster"
        return f"External nodes can not be removed by scaling a cluster, {remedy}"
    if named and size < 1:
        return "Can not remove all nodes from a cluster"
    if size < 1:
        return f"Kubernetes cluster : {name} cannot be scaled for size, {size}"
    if not named and size + cluster["controlnodes"] > (maximum := settings.cks_max_size):
        return f"Maximum cluster size can not exceed {maximum}. Please contact your administrator"
    if size > held and vms + size - held > settings.vm_limit:
        cause = "Maximum amount of resources of Type = 'user_vm' is exceeded"
        return f"Resource limits prevent scaling the cluster: {cause}"
    if size > cluster["size"] and settings.cks_hosts_full:
        return f"{failed} in zone : zone-1, insufficient capacity"
    if held < cluster["size"]:
        return f"{failed}, it is in unstable state as not enough existing VM instances found"
    return ""


def _scale_up(state: CloudTables, cluster: Record, rules: ClusterRules, more: int) -> None:
    made: list[Record] = []
    try:
        try:
            made.extend(cks.deploy_node(state, cluster, "worker") for _ in range(more))
        except ApiRefusal:
            raise ApiRefusal(530, "unable to provision node VM in the cluster") from None
        _rebuild(cluster, rules, shrinking=False)
        # Only now do they get the ISO that holds kubeadm.
        cks.join(cluster, made)
        if cks.ready_nodes(state, cluster) != cks.counted_vms(cluster) + more:
            raise ApiRefusal(530, "as it does not have desired number of nodes in ready state")
    except ApiRefusal:
        for vm in () if state.settings.cks_keeps_failed_vms else made:
            cks.destroy_node(state, cluster, vm)
        raise


def _scale_down(
    state: CloudTables, cluster: Record, rules: ClusterRules, vms: list[Record]
) -> None:
    for vm in reversed(vms):
        # `kubectl drain` runs over SSH on the control node, and fails for an unknown node.
        if not rules.reaches_control_node() or vm["name"] not in cluster["_nodes"]:
            raise ApiRefusal(530, f"failed to remove Kubernetes node: {vm['name']}")
        cks.destroy_node(state, cluster, vm)
    _rebuild(cluster, rules, shrinking=True)


def _rebuild(cluster: Record, rules: ClusterRules, *, shrinking: bool) -> None:
    try:
        rules.rebuild(shrinking=shrinking)
    except UncaughtCksError:
        raise
    except ApiRefusal as error:
        # The cause goes only to the management server's log.
        cluster["_log"] = error.text
        raise ApiRefusal(530, "unable to update network rules") from None
