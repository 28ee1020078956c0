"""The checks of a request that need more from CloudStack than the cluster and its rules."""

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.cks.calls import ADD, REMOVE
from elbowroom.cloudstack.cks.requests import Request
from elbowroom.cloudstack.cks.view import View
from elbowroom.cloudstack.client import Cloud
from elbowroom.cloudstack.objects import Template, Vm
from elbowroom.cluster import wording


async def check(cloud: Cloud, view: View, request: Request) -> None:
    if request.scales_up:
        await _check_addresses(cloud, view, request.deployed - len(view.deployed))
    if request.call.command in (ADD, REMOVE):
        server = await cloud.capabilities()
        if server.is_older_than(4, 21):
            message = f"{request.call.command} needs CloudStack 4.21, and this is {server.version}"
            raise errors.Problem(message, errors.Unsupported.reason)
    for vm in request.moved if request.call.command == ADD else ():
        await _check_template(cloud, vm)


async def _check_addresses(cloud: Cloud, view: View, more: int) -> None:
    """CKS finds out only as it deploys, and then leaves the cluster in Alert."""
    free = await AddressCounter().free(cloud, view.network)
    if free is not None and free < more:
        raise errors.Problem(
            f"network {view.network.name} has addresses for {wording.counted(free, 'more VM')},"
            f" and CKS would deploy {more}",
            errors.NoCapacity.reason,
        )


async def _check_template(cloud: Cloud, vm: Vm) -> None:
    """A template that the account cannot list is left for CKS to judge."""
    for which in ("executable", "sharedexecutable"):
        template = await cloud.by_id(Template, vm.templateid, templatefilter=which)
        if template and not template.forcks:
            raise errors.Problem(
                f"CKS would refuse {vm.name}: its template {template.name} is not marked for CKS."
                " The template's owner can mark it with updateTemplate forcks=true",
                "TemplateNotForCks",
            )
