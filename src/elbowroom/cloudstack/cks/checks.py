"""The checks of a request that need more from CloudStack than the cluster and its rules."""

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.cks.calls import ADD, REMOVE
from elbowroom.cloudstack.cks.requests import CksRequest
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import Template, Vm
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError


async def check(cloud: CloudStackClient, view: CksState, request: CksRequest) -> None:
    if request.scales_up:
        free = await AddressCounter().free(cloud, view.network)
        check_addresses(view, request.deployed - len(view.deployed), free)
    if request.call.command in (ADD, REMOVE):
        server = await cloud.capabilities()
        if server.is_older_than(4, 21):
            message = f"{request.call.command} needs CloudStack 4.21, and this is {server.version}"
            raise ConditionError(message, errors.Unsupported.reason)
    for vm in request.moved if request.call.command == ADD else ():
        await _check_template(cloud, vm)


def check_addresses(view: CksState, more: int, free: int | None) -> None:
    """Refuse a scale-up that lacks IP addresses, which would leave the cluster in Alert."""
    if free is not None and free < more:
        left = f"network {view.network.name} has addresses for {wording.counted(free, 'more VM')}"
        raise ConditionError(f"{left}, and CKS would deploy {more}", errors.NoCapacity.reason)


async def _check_template(cloud: CloudStackClient, vm: Vm) -> None:
    """Refuse a VM whose template is not for CKS. One that cannot be listed is left to CKS."""
    for which in ("executable", "sharedexecutable"):
        template = await cloud.by_id(Template, vm.templateid, templatefilter=which)
        if template and not template.forcks:
            raise ConditionError(
                f"CKS would refuse {vm.name}: its template {template.name} is not marked for CKS."
                " The template's owner can mark it with updateTemplate forcks=true",
                "TemplateNotForCks",
            )
