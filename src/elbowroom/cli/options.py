"""Flags that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from elbowroom.kube.errors import BadInput

if TYPE_CHECKING:
    from elbowroom.cluster.trust import Trust
    from elbowroom.kube.credentials import Credentials


@Parameter(name="*")
@dataclass(frozen=True)
class ClusterFlags:
    kubeconfig: Annotated[
        Path | None, Parameter(help="The kubeconfig file. Default: KUBECONFIG, or ~/.kube/config.")
    ] = None
    context: Annotated[str | None, Parameter(help="The kubeconfig context to use.")] = None

    def credentials(self) -> "Credentials":
        from elbowroom.kube.credentials import Credentials

        return Credentials(self.kubeconfig and self.kubeconfig.expanduser(), self.context)


@Parameter(name="*")
@dataclass(frozen=True)
class LoggingFlags:
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Parameter(help="The lowest level to log.")
    ] = "info"
    log_format: Annotated[Literal["json", "text"], Parameter(help="The log format.")] = "json"

    def configure(self) -> None:
        from elbowroom.kube import logs

        logs.configure(self.log_level, self.log_format)


TrustedNamespaces = Annotated[
    tuple[str, ...],
    Parameter(
        name="--trusted-namespace",
        help="One more namespace where only administrators write, and where a CNI, an allocator"
        " or an autoscaler may run. May be repeated.",
    ),
]

CURRENT_CLUSTER = ClusterFlags()
DEFAULT_LOGGING = LoggingFlags()


def comma_separated(*texts: str) -> list[str]:
    items = (item.strip() for text in texts for item in text.split(","))
    return list(dict.fromkeys(filter(None, items)))


def namespace_name(flag: str, text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise BadInput(f"{flag}: {text!r} is not a valid name")
    return text


def trusted_namespaces(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(namespace_name("--trusted-namespace", each) for each in comma_separated(*texts))


def trust_of(texts: tuple[str, ...]) -> "Trust":
    from elbowroom.cluster.trust import DEFAULT_TRUST

    return DEFAULT_TRUST.including(trusted_namespaces(texts))


def pairs(flag: str, form: str, texts: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for item in comma_separated(*texts):
        key, equals, value = item.partition("=")
        if not equals:
            raise BadInput(f"{flag} takes {form}, not {item!r}")
        found[key] = value
    return found


def host_and_port(flag: str, listen: str) -> tuple[str, int]:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise BadInput(f"{flag} takes HOST:PORT, not {listen!r}")
    return host.strip("[]"), int(port)
