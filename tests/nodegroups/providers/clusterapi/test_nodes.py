from elbowroom.kube import meta
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, Node
from elbowroom.kube.store import Store
from elbowroom.nodegroups.providers.clusterapi import nodes, objects

DEPLOYMENT = meta.convert(
    {"metadata": {"name": "md", "namespace": "prod"}, "spec": {"clusterName": "c"}},
    objects.MachineDeployment,
)


def store(*bodies):
    found = Store()
    for body in bodies:
        found._set(body["metadata"]["name"], meta.convert(body, Node))
    return found


def node(name, provider_id="", **metadata):
    return {"metadata": {"name": name, **metadata}, "spec": {"providerID": provider_id}}


def machine(name, provider_id="", node="", **status):
    body = {"metadata": {"name": name}, "spec": {"providerID": provider_id}}
    return meta.convert(body | {"status": {"nodeRef": {"name": node}, **status}}, objects.Machine)


def test_a_node_is_found_by_its_provider_id_and_never_by_a_name_that_another_host_has():
    cache = store(node("early", "x://1"), node("reused", "x://9"), node("bare"))
    machines = [
        machine("a", "x://1"),
        machine("b", "x://2", "reused"),
        machine("c", "x://3", "bare"),
    ]
    found = nodes.match(cache, [*machines, machine("d")])
    assert {name: each.name for name, each in found.items()} == {"a": "early", "c": "bare"}


def test_an_empty_machine_deployment_of_another_cluster_is_refused():
    def problem(cluster):
        notes = {objects.NODE_CLUSTER_NAME: cluster, objects.NODE_CLUSTER_NAMESPACE: "prod"}
        cache = store(node("control", labels={CONTROL_PLANE_LABEL: ""}, annotations=notes))
        return nodes.other_cluster(cache, DEPLOYMENT, [], {})

    assert problem("c") is None
    assert "Cluster prod/c, but this is Cluster prod/other" in str(problem("other"))


def test_machines_whose_healthy_nodes_are_elsewhere_are_refused():
    def problem(healthy):
        conditions = {"conditions": [{"type": "NodeHealthy", "status": healthy}]}
        machines = [machine("a", "x://1", "n", v1beta2=conditions)]
        return nodes.other_cluster(store(), DEPLOYMENT, machines, {})

    assert (problem("False"), problem("True").reason) == (None, "OtherCluster")
