from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from elbowroom.cli import reading
from elbowroom.kube.errors import BadInput

app = App(name="headroom", help="Choose how much spare capacity to reserve.")

_Rates = Annotated[tuple[float, ...], Parameter(validator=validators.Number(gte=1, lte=100))]


@app.command
def simulate(
    trace: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    files: Annotated[tuple[Path, ...], Parameter(name="--file", alias="-f")] = (),
    hit_rate: _Rates = (95, 99),
    replicas: tuple[int, ...] = (),
    percent: tuple[float, ...] = (10, 20),
    placeholder_cpu: str | None = None,
    node_cpu: str = "16",
    lead_time: str = "5m",
    settling_time: str = "5m",
    warm_up: str = "0",
    output: Annotated[Literal["text", "json"], reading.OUTPUT_FLAG] = "text",
) -> None:
    """Replay recorded pods, and print each policy's hit rate and idle core-hours.

    Example: `elbowroom headroom simulate pods.csv --placeholder-cpu 2 --replicas 5`

    Parameters
    ----------
    trace
        A CSV file with the columns creation_time, deletion_time, and cpu or cpu_milli.
    files
        Headroom manifests to try too. May be repeated.
    hit_rate
        A target hit rate to try with `auto`, and with the best fixed size. May be repeated.
    replicas
        A fixed size to try. May be repeated.
    percent
        A `percentOfRequests` to try. May be repeated.
    placeholder_cpu
        One placeholder's CPU. Default: the 90th percentile of the trace's requests.
    node_cpu
        One node's CPU, for manifests with `linear` or `ladder`.
    lead_time
        How long it takes to add a node.
    settling_time
        How long a lower count must last before it is applied.
    warm_up
        How much of the start of the trace is used for learning only, and not scored.
    """
    from elbowroom.api.headroom import ALL_HEADROOMS
    from elbowroom.cli import headroom_chart
    from elbowroom.headroom.model.durations import seconds
    from elbowroom.headroom.model.lead_time import LONGEST_LEAD
    from elbowroom.kube import quantity
    from elbowroom.reports import headroom_comparison, sources
    from elbowroom.reports.trace import read

    headrooms = sources.from_files(files, [ALL_HEADROOMS])[ALL_HEADROOMS]
    if files and not headrooms:
        raise BadInput(f"--file: there is no Headroom in {', '.join(map(str, files))}")
    _flag("--settling-time", seconds, settling_time, least=0)
    unit = None
    if placeholder_cpu is not None:
        unit = _flag("--placeholder-cpu", quantity.milli, placeholder_cpu)
    choices = headroom_comparison.SimulationOptions(
        lead_seconds=_flag("--lead-time", seconds, lead_time, most=LONGEST_LEAD),
        warm_up_seconds=_flag("--warm-up", seconds, warm_up, least=0),
        settling_time=settling_time,
        node_millicores=_flag("--node-cpu", quantity.milli, node_cpu),
        placeholder_millicores=unit,
        hit_rates=hit_rate,
        replicas=replicas,
        percents=percent,
        headrooms=headrooms,
    )
    result = headroom_comparison.compare(read(trace), choices)
    if output == "json":
        reading.emit(result, output)
    else:
        headroom_chart.show(result)


def _flag(
    name: str, parse: Callable[[str], float], text: str, least: int = 1, most: int = 10**12
) -> int:
    try:
        number = parse(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    if not least <= number <= most:
        raise BadInput(f"{name}: {text} is too {'small' if number < least else 'large'}")
    return round(number)
