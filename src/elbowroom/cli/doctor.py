from typing import TYPE_CHECKING, Literal

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces, comma_separated

if TYPE_CHECKING:
    from elbowroom.reports.doctor.finding import Diagnosis

_MOST_SHOWN = 10


def doctor(
    *,
    before_uninstall: bool = False,
    fail_on: Literal["error", "warning"] = "warning",
    ignore: tuple[str, ...] = (),
    files: reading.Files = (),
    output: reading.Output = "text",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Check for known misconfigurations, and print a fix for each. Read-only.

    Exits 1 if there is a finding. Example: `elbowroom doctor --ignore block-too-small`

    Parameters
    ----------
    before_uninstall
        Report instead what would break if Elbowroom were removed now.
    fail_on
        The lowest severity that makes the exit code 1.
    ignore
        Leave out the findings with this id, and only count them. May be repeated.
    files
        Read a snapshot, manifests or the output of `kubectl get` in place of a cluster.
    """
    from elbowroom.reports.doctor import diagnosis, ids

    ignored = ids.checked(comma_separated(*ignore))
    examine = diagnosis.before_uninstall if before_uninstall else diagnosis.diagnose
    queries = diagnosis.QUERIES
    if output == "html":
        from elbowroom.reports.html import render

        queries = tuple(dict.fromkeys((*queries, *render.QUERIES)))
    snapshot = reading.read_snapshot(files, cluster, queries, trusted)
    found = examine(snapshot).without(ignored)
    if output == "text":
        _show(found)
    elif output == "html":
        print(render.doctor_page(snapshot, found))
    else:
        reading.emit(found, output)
    return 1 if found.fails_on(fail_on) else 0


def _show(diagnosis: "Diagnosis") -> None:
    import itertools

    from elbowroom.cli.screen import Screen

    screen, findings = Screen(), diagnosis.findings
    screen.line(diagnosis.summary, "bold")
    if diagnosis.ignored:
        screen.line(diagnosis.ignored_summary, "dim")
    for (severity, id), group in itertools.groupby(findings, lambda x: (x.severity, x.id)):
        alike = list(group)
        screen.line("")
        screen.line(f"{severity}: {id}", "bold red" if severity == "error" else "bold yellow")
        for fix, run in itertools.groupby(alike[:_MOST_SHOWN], lambda finding: finding.fix):
            for finding in run:
                screen.line(f"  {finding.object}: {finding.message}")
            screen.line(f"  Fix: {fix}", "green")
        if len(alike) > _MOST_SHOWN:
            screen.line(f"  And {len(alike) - _MOST_SHOWN:,} more: -o json lists all.", "dim")
    if diagnosis.unknown:
        screen.heading("Unknown")
        for line in diagnosis.unknown:
            screen.line(f"  {line}")
