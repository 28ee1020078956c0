from elbowroom.kube.client import Client
from elbowroom.kube.objects.cluster import NAMESPACES


async def cluster_id(client: Client) -> str:
    """Return the UID of kube-system, which lasts as long as the cluster, even over a restore."""
    return (await client.get(NAMESPACES, "kube-system")).uid
