"""The Lease on which operators elect their leader."""

from elbowroom.api.common import GROUP

LEASE_NAME = "elbowroom"
# Our name in managedFields, by which an operator sees that another one has set a podCIDR.
FIELD_MANAGER = "elbowroom"
# On the Lease: the parts that its holder runs, separated by commas.
PARTS = f"{GROUP}/parts"
# On the Lease: where a standby sends the calls that only the leader can answer.
URL = f"{GROUP}/url"
# On the Lease: its holder's --service-cidr values, separated by commas.
SERVICE_CIDRS = f"{GROUP}/service-cidrs"
