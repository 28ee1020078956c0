"""What it costs to read a large file, and to refuse one that is too large."""

import gzip
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from benchmarks import harness
from benchmarks.commands import ELBOWROOM
from benchmarks.table import GENERATED, Row
from benchmarks.world import objects, population, shapes
from benchmarks.world.cluster import TENTH
from elbowroom.kube import documents, yamltext
from elbowroom.reports import trace

_MIB = 2**20
_CAP_MIB = 1024
_QUICK_SECONDS = 10
# Runs a shell command. A child's peak counts its parent's memory, so this small process starts it.
_MEASURE = """
import json, resource, subprocess, sys
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([done.returncode, done.stderr, sum(used[:2]), used.ru_maxrss / 1024]))
"""


class Cost(NamedTuple):
    code: int
    error: str
    cpu: float
    mib: float

    def __str__(self):
        return f"{self.mib:,.0f} MiB, {self.cpu:.1f} s of CPU"


def cost(script, file, cap_mib=None):
    """In the script, $0 is our program and $1 the file."""
    script = f"ulimit -v {cap_mib * 1024}; {script}" if cap_mib else script
    words = sys.executable, "-S", "-c", _MEASURE, "sh", "-c", script, ELBOWROOM, file
    return Cost(*json.loads(subprocess.check_output(words)))


async def _objects():
    """A tenth of the full cluster, with pods as a real API server gives them to kubectl."""
    async with harness.fresh_api_server() as (plane, _):
        templates = population.encoded(await shapes.record(plane.kubeconfig))
    made = population.Population(TENTH)
    nodes = [objects.node(number, made.dice) for number in range(TENTH)]
    pods = [msgspec.json.decode(each.rendered(templates, shapes.RUNNING, 1)) for each in made.pods]
    for pod in pods:
        del pod["metadata"]["managedFields"]
    return [
        *({"apiVersion": "v1", "kind": "Node"} | each for each in nodes),
        *({"apiVersion": "v1", "kind": "Pod"} | each for each in pods),
    ]


def _as_yaml(item):
    return yaml.dump([item], Dumper=yaml.CSafeDumper).encode()


def _as_json(item):
    return msgspec.json.format(msgspec.json.encode(item), indent=4) + b","


def _write_list(file, items, size=None):
    """Write the encoded items as a List. To reach a `size`, repeat them in new namespaces."""
    is_yaml = file.suffix == ".yaml"
    with file.open("wb") as out:
        out.write(b"apiVersion: v1\nitems:\n" if is_yaml else b'{"apiVersion": "v1", "items": [')
        while items:
            prefix = b"team%d-" % out.tell()
            for item in items:
                if size and out.tell() > size - _MIB:
                    break
                out.write(item.replace(b"team-", prefix))
            if not size or out.tell() > size - _MIB:
                break
        out.seek(0 if is_yaml else -1, 1)
        out.write(b"kind: List\n" if is_yaml else b'], "kind": "List"}\n')
    return file


async def yaml_rows():
    items, status = await _objects(), '"$0" status --from "$1"'
    with tempfile.TemporaryDirectory(prefix="elbowroom-bench-") as folder:
        ours = cost(status, _write_list(Path(folder, "a.yaml"), list(map(_as_yaml, items))))
        compact = [msgspec.json.encode(each) + b"," for each in items]
        theirs = cost(status, _write_list(Path(folder, "a.json"), compact))
    assert ours.code == theirs.code == 0, (ours, theirs)
    work, ratio = f"`status` on a YAML dump of {len(items) - TENTH:,} pods", ours.mib / theirs.mib
    cells = str(ours), f"{theirs}: compact JSON", ratio, "memory within 2", ratio <= 2
    yield Row(work, GENERATED, *cells)


def _pad(file, size):
    with file.open("ab") as out:
        out.write(b"\n" * (size - out.tell()))
    return file


def _archive(file):
    path = file.with_suffix(".tgz")
    with gzip.open(path, "wb", 1) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        # The limit is passed only at the last file.
        archive.add(file, file.name)
        archive.add(file.with_name("last.yaml"), "last.yaml")
    return path


def _write_trace(file, size):
    with file.open("wb") as out:
        out.write(b"name,creation_time,deletion_time,cpu_milli\n")
        while (at := out.tell()) < size - 100:
            second = 1_767_225_600 + at // 50
            out.write(b"web-%021d,%d,%d,500\n" % (at, second, second + 600))
    return file


def _limit_row(work, script, under, above):
    """`under` and `above` each write a file, and return it."""
    taken, refused = cost(script, under()), cost(script, above(), _CAP_MIB)
    assert taken.code == 0, taken
    is_clear = refused.code == 2 and "iB" in refused.error
    cells = str(refused), f"{taken}: just within the limit", None
    target = f"{_QUICK_SECONDS} s, under a cap of {_CAP_MIB:,} MiB"
    met = is_clear and refused.cpu <= _QUICK_SECONDS
    return Row(f"Refusal of {work}", GENERATED, *cells, target, met)


async def limit_rows():
    items, status = await _objects(), '"$0" status --from "$1"'
    texts = {".json": list(map(_as_json, items)), ".yaml": list(map(_as_yaml, items))}
    stream, replay = documents.MAX_STREAM_BYTES, "--placeholder-cpu 2 --replicas 5"
    with tempfile.TemporaryDirectory(prefix="elbowroom-bench-") as name:
        folder = Path(name, "dump")
        folder.mkdir()
        last = folder / "last.yaml"

        def one_file(work, script, file, size):
            def under():
                is_trace = file.suffix == ".csv"
                return (
                    _write_trace(file, size)
                    if is_trace
                    else _write_list(file, texts[file.suffix], size)
                )

            row = _limit_row(work, script, under, lambda: _pad(file, size + 1))
            file.unlink()
            return row

        def several(work, size, pack):
            def with_last(content):
                last.write_text(content)
                return pack(file)

            file = _pad(_write_list(folder / "a.json", texts[".json"], size), size)
            return _limit_row(work, status, lambda: with_last(""), lambda: with_last("\n"))

        piped = 'cat "$1" | "$0" status --from -'
        simulate = f'"$0" headroom simulate "$1" {replay}'
        yield one_file("a YAML file over 256 MiB", status, folder / "a.yaml", yamltext.MAX_BYTES)
        yield one_file("a pipe over 512 MiB", piped, folder / "a.json", stream)
        yield one_file("a trace over 64 MiB", simulate, folder / "a.csv", trace.MAX_BYTES)
        yield several("an archive over 512 MiB", stream, _archive)
        yield one_file("a JSON file over 4 GiB", status, folder / "a.json", documents.MAX_BYTES)
        yield several("a folder over 4 GiB", documents.MAX_BYTES, lambda _: folder)
