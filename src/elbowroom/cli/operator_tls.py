"""The operator's flags for the webhook and the extender."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from elbowroom.cli.options import host_and_port
from elbowroom.kube.errors import BadInput

if TYPE_CHECKING:
    from elbowroom.operator.settings import Listeners


@Parameter(name="*", group=Group("Webhook and extender"))
@dataclass(frozen=True)
class TlsFlags:
    webhook_listen: Annotated[
        str | None, Parameter(help="HOST:PORT for the webhook that marks pods with local PVCs.")
    ] = None
    extender_listen: Annotated[
        str | None, Parameter(help="HOST:PORT for extender calls with a client certificate.")
    ] = None
    extender_client_ca: Annotated[
        Path | None, Parameter(help="A CA for the extender's clients, besides ca.crt.")
    ] = None
    extender_client: Annotated[
        tuple[str, ...], Parameter(help="A common name that an extender client may have.")
    ] = ("system:kube-scheduler",)
    insecure_extender: Annotated[
        bool, Parameter(help="Answer anyone's extender calls on --listen, not only loopback's.")
    ] = False
    cert_dir: Annotated[
        Path | None,
        Parameter(
            alias="--webhook-cert-dir",
            help="The folder with tls.crt and tls.key, and for the extender their ca.crt.",
        ),
    ] = None
    authority_secret: Annotated[
        str | None,
        Parameter(help="Issue and renew the files in --cert-dir, with a CA kept in this Secret."),
    ] = None

    def listeners(self, disks: bool) -> "Listeners":
        from elbowroom.operator.settings import Listeners, TlsListener

        def listener(what: str, listen: str | None) -> TlsListener | None:
            if not listen:
                return None
            if not (self.cert_dir and disks):
                raise BadInput(f"--{what}-listen needs --cert-dir and the disks part")
            return TlsListener(*host_and_port(f"--{what}-listen", listen), self.cert_dir)

        webhook = listener("webhook", self.webhook_listen)
        extender = listener("extender", self.extender_listen)
        if (self.cert_dir or self.authority_secret) and not (webhook or extender):
            raise BadInput(
                "--cert-dir and --authority-secret need --webhook-listen or --extender-listen"
            )
        if self.extender_client_ca and not extender:
            raise BadInput("--extender-client-ca needs --extender-listen")
        return Listeners(
            webhook,
            extender,
            self.extender_client_ca,
            self.extender_client,
            self.insecure_extender,
            self.authority_secret,
        )


DEFAULT_TLS_FLAGS = TlsFlags()
