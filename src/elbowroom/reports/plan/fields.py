"""Finds the misspelt and misplaced fields of a manifest, which would count as if left out."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

from elbowroom.kube.objects.pod import REQUIRED_AFFINITY

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_OBJECT = "apiVersion kind metadata:Metadata status spec:"
_REPLICATED = "minReadySeconds replicas selector template:Template"

# Every field of the parts that a plan depends on. `name:Part` is checked as that part in turn.
_PARTS = {
    **{
        kind: f"{_OBJECT}{kind}Spec"
        for kind in (
            *("CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"),
            *("ReplicationController", "PersistentVolumeClaim", "HorizontalPodAutoscaler"),
            *("LimitRange", "ResourceQuota"),
        )
    },
    "CronJobSpec": "concurrencyPolicy failedJobsHistoryLimit jobTemplate:JobTemplate schedule"
    " startingDeadlineSeconds successfulJobsHistoryLimit suspend timeZone",
    "JobTemplate": "metadata spec:JobSpec",
    "JobSpec": "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions"
    " managedBy manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy"
    " selector successPolicy suspend template:Template ttlSecondsAfterFinished",
    "DaemonSetSpec": "minReadySeconds revisionHistoryLimit selector template:Template"
    " updateStrategy:Strategy",
    "DeploymentSpec": f"{_REPLICATED} paused progressDeadlineSeconds revisionHistoryLimit"
    " strategy:Strategy",
    "Strategy": "rollingUpdate:RollingUpdate type",
    "RollingUpdate": "maxSurge maxUnavailable",
    "ReplicaSetSpec": _REPLICATED,
    "ReplicationControllerSpec": _REPLICATED,
    "StatefulSetSpec": f"{_REPLICATED} ordinals persistentVolumeClaimRetentionPolicy"
    " podManagementPolicy revisionHistoryLimit serviceName updateStrategy"
    " volumeClaimTemplates:PersistentVolumeClaim",
    "Metadata": "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp"
    " finalizers generateName generation labels managedFields name namespace ownerReferences"
    " resourceVersion selfLink uid",
    "Template": "metadata:Metadata spec:PodSpec",
    "PodSpec": "activeDeadlineSeconds affinity:Affinity automountServiceAccountToken"
    " containers:Container dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases"
    " hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets"
    " initContainers:Container nodeName nodeSelector os overhead preemptionPolicy priority"
    " priorityClassName readinessGates resourceClaims resources:Resources restartPolicy"
    " runtimeClassName schedulerName schedulingGates securityContext serviceAccount"
    " serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain"
    " terminationGracePeriodSeconds tolerations:Toleration topologySpreadConstraints:Spread"
    " volumes:Volume",
    "Container": "args command env envFrom image imagePullPolicy lifecycle livenessProbe name"
    " ports:Port readinessProbe resizePolicy resources:Resources restartPolicy restartPolicyRules"
    " securityContext startupProbe stdin stdinOnce terminationMessagePath"
    " terminationMessagePolicy tty volumeDevices volumeMounts workingDir",
    "Resources": "claims limits requests",
    "Port": "containerPort hostIP hostPort name protocol",
    "Affinity": "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity",
    "NodeAffinity": f"{REQUIRED_AFFINITY} {_PREFERRED}",
    "PodAffinity": f"{REQUIRED_AFFINITY}:Term {_PREFERRED}",
    "Term": "labelSelector:Selector matchLabelKeys mismatchLabelKeys namespaceSelector:Selector"
    " namespaces topologyKey",
    "Selector": "matchExpressions matchLabels",
    "Toleration": "effect key operator tolerationSeconds value",
    "Spread": "labelSelector:Selector matchLabelKeys maxSkew minDomains nodeAffinityPolicy"
    " nodeTaintsPolicy topologyKey whenUnsatisfiable",
    "Volume": "awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI"
    " emptyDir ephemeral:Ephemeral fc flexVolume flocker gcePersistentDisk gitRepo glusterfs"
    " hostPath image iscsi name nfs persistentVolumeClaim:ClaimSource photonPersistentDisk"
    " portworxVolume projected quobyte rbd scaleIO secret storageos vsphereVolume",
    "ClaimSource": "claimName readOnly",
    "Ephemeral": "volumeClaimTemplate:ClaimTemplate",
    "ClaimTemplate": "metadata spec:PersistentVolumeClaimSpec",
    "PersistentVolumeClaimSpec": "accessModes dataSource dataSourceRef resources:ClaimResources"
    " selector storageClassName volumeAttributesClassName volumeMode volumeName",
    "ClaimResources": "limits requests",
    # The last is of autoscaling/v1.
    "HorizontalPodAutoscalerSpec": "behavior maxReplicas metrics minReplicas scaleTargetRef"
    " targetCPUUtilizationPercentage",
    "LimitRangeSpec": "limits:Limit",
    "Limit": "default defaultRequest max maxLimitRequestRatio min type",
    "ResourceQuotaSpec": "hard scopeSelector scopes",
    "RuntimeClass": "apiVersion kind metadata handler overhead:Overhead scheduling:Scheduling",
    "Overhead": "podFixed",
    "Scheduling": "nodeSelector tolerations:Toleration",
}
PARTS = {
    part: {name: inner for name, _, inner in (each.partition(":") for each in text.split())}
    for part, text in _PARTS.items()
}
# The fields whose absence can change a plan. Those of the smaller parts all can.
_DECISIVE = {
    *("affinity", "containerPort", "containers", "cpu", "ephemeral", "hostNetwork", "hostPort"),
    *("initContainers", "jobTemplate", "maxReplicas", "memory", "minReplicas", "namespace"),
    *("nodeName", "nodeSelector", "overhead", "parallelism", "persistentVolumeClaim", "replicas"),
    *("priorityClassName", "resources", "runtimeClassName", "scheduling", "spec", "storage"),
    *("storageClassName", "strategy", "template", "tolerations", "topologySpreadConstraints"),
    *("volumeClaimTemplates", "volumes", "labels", "ports", "updateStrategy"),
} | {
    name
    for part in (
        *("Affinity", "Limit", "NodeAffinity", "Overhead", "Resources", "ResourceQuotaSpec"),
        *("RollingUpdate", "Selector", "Spread", "Strategy", "Term"),
    )
    for name in PARTS[part]
    if name != "type"
}
_ANYWHERE = {name for each in PARTS.values() for name in each} | _DECISIVE


class UnknownField(NamedTuple):
    path: str
    # What is wrong with it. Empty if it may be a field of a newer Kubernetes.
    mistake: str = ""
    # Whether the field that was meant could change the plan.
    matters: bool = True


def unknown(value: object, part: str, path: str = "") -> Iterator[UnknownField]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown(item, part, f"{path}[{index}]")
    elif isinstance(value, dict) and (known := PARTS.get(part)):
        for name, item in value.items():
            inner = f"{path}.{name}".lstrip(".")
            if name in known:
                yield from unknown(item, known[name], inner)
            elif item not in (None, {}, []):
                yield _classified(inner, name, known)


def _classified(path: str, name: str, known: dict[str, str]) -> UnknownField:
    by_lowercase = {each.lower(): each for each in known}
    if name in _ANYWHERE:
        mistake = "the field does not belong here: check its indentation"
        return UnknownField(path, mistake, name in _DECISIVE)
    for close in difflib.get_close_matches(name.lower()[:100], by_lowercase, 1, 0.8):
        meant = by_lowercase[close]
        return UnknownField(path, f"unknown field: did you mean {meant}?", meant in _DECISIVE)
    return UnknownField(path)
