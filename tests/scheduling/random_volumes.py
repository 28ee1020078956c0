"""The themes of RandomCluster in which the replicas have PVCs."""

from tests.support import static_volumes as static
from tests.support import workloads as made
from tests.support.snapshots import thing

_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class VolumeThemes:
    def _claim(self, storage_class, *sizes, **spec):
        self._request("10m", "10Mi")
        self._templates = [
            made.claim_template(f"v{i}", x, storage_class) for i, x in enumerate(sizes)
        ]
        for each in self._templates:
            each["spec"] |= spec

    def _storage_class(self, provisioner, mode="WaitForFirstConsumer", **fields):
        fields |= {"provisioner": provisioner, "volumeBindingMode": mode}
        self.objects.append(thing("storage.k8s.io/v1", "StorageClass", self.name, **fields))

    def _volume(self, size="9Gi", on=None, labels=None, **spec):
        """Every other cluster has its PVs in the planned file."""
        name = f"{self.name}-{len(self.objects) + len(self.planned)}"
        names = {"labels": {"for": self.name} if labels is None else labels}
        spec = {"storageClassName": self.name} | spec
        volume = static.volume(name, size, on and on["metadata"]["name"], names, **spec)
        (self.planned if self._seed % 2 else self.objects).append(volume)

    def _volumes_that_do_not_match(self, on, **spec):
        self._volume("1Gi", on, **spec)
        self._volume(on=on, labels={}, **spec)
        self._volume(on=on, volumeMode="Block", **spec)
        self._volume(on=on, accessModes=["ReadOnlyMany"], **spec)
        self._volume(on=on, claimRef={"namespace": self.name, "name": "other"}, **spec)
        self._volume(on=on, **spec | {"storageClassName": "other"})

    def _claims(self):
        sizes = [f"{self._random.randint(2, 5)}Gi" for _ in range(self._random.randint(1, 2))]
        self._claim("ssd", *sizes)

    def _ready_volumes(self):
        self._claim(self.name, "5Gi", selector={"matchLabels": {"for": self.name}})
        self._storage_class(_NO_PROVISIONER)
        for node in self.nodes * 2:
            self._volume(f"{self._random.randint(3, 9)}Gi", node)
        self._volumes_that_do_not_match(self.nodes[-1])

    def _volumes_at_once(self):
        """The PVCs have no class, a class that does not exist, or the default class."""
        asked, given = [("", ""), (self.name, self.name), (None, self.name)][self._variant]
        self._claim(asked, "5Gi", selector={"matchLabels": {"for": self.name}})
        if asked is None:
            annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
            self._storage_class(_NO_PROVISIONER, "Immediate", metadata={"annotations": annotations})
        for node in (None, *self._random.choices(self.nodes, k=2)):
            self._volume(f"{self._random.randint(5, 9)}Gi", node, storageClassName=given)
        self._volumes_that_do_not_match(None, storageClassName=given)

    def _attach_limit(self):
        """No provisioner runs, so there are more PVs of the driver than the nodes can attach."""
        driver, names = f"{self.name}.example.test", [x["metadata"]["name"] for x in self.nodes]
        self._claim(self.name, *["1Gi"] * (2 if self._variant == 1 else 1))
        if self._variant == 2:
            ephemeral = {"volumeClaimTemplate": {"spec": self._templates.pop()["spec"]}}
            self._template["volumes"] = [{"name": "scratch", "ephemeral": ephemeral}]
        self._storage_class(driver)
        limits = [3, 4, *(self._random.randint(1, 2) for _ in names[2:])]
        self.objects += [static.csi_node(x, driver, n) for x, n in zip(names, limits, strict=True)]
        for index in range(sum(limits) + 2):
            self._volume(csi={"driver": driver, "volumeHandle": str(index)})
        shared, left = (f"{self.name}-{each}" for each in ("shared", "left"))
        for name in (shared, left):
            source = {"driver": driver, "volumeHandle": name}
            self.objects.append(static.volume(name, csi=source))
        self.objects.append(static.claim(f"{self.name}/{shared}", volumeName=shared))
        for _ in range(2):
            self._run(self.nodes[0], cpu="10m", volumes=static.mounts(shared))
        self.objects.append(static.attachment(shared, driver, names[0]))
        self.objects.append(static.attachment(left, driver, names[1]))
