"""--dry-run, --yes and the confirmation prompt of a command that destroys something."""

import sys
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from elbowroom.cluster import wording
from elbowroom.kube.errors import Failure


def tell(text: str) -> None:
    print(wording.printable(text), file=sys.stderr)


@Parameter(name="*")
@dataclass(frozen=True)
class Consent:
    dry_run: Annotated[bool, Parameter(help="Print the steps, and change nothing.")] = False
    yes: Annotated[bool, Parameter(alias="-y", help="Do not ask for confirmation.")] = False

    @property
    def is_refused(self) -> bool:
        """Whether `require` is bound to fail, because nobody is there to ask."""
        return not (self.dry_run or self.yes or sys.stdin.isatty())

    def require(self, what: str) -> None:
        if self.yes:
            return
        if not sys.stdin.isatty():
            raise Failure(f"this would {what}: pass --yes to go on, or --dry-run to look first")
        tell(f"This will {what}. Go on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was changed")


ASK_FIRST = Consent()
