"""Lists the JSON and YAML files of a folder, or of a tar archive."""

import functools
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from elbowroom.kube import documents
from elbowroom.kube.errors import BadInput

# Those that `kubectl apply -f FOLDER` reads.
EXTENSIONS = (".json", ".yaml", ".yml")
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")

MAX_ARCHIVE_ENTRIES = 100_000

_UNPACK = "unpack it, and give the folder"
_ARCHIVE_LIMIT = documents.Limit(
    documents.MAX_STREAM_BYTES,
    f"it holds more than {documents.MAX_STREAM_BYTES >> 20} MiB of JSON and YAML: {_UNPACK}",
)
_HELM = "the folder is a Helm chart: give the output of `helm template`"
KUSTOMIZE = "Kustomize changes the objects that it lists: give the output of `kubectl kustomize`"
_NEEDS_RENDERING = {
    "Chart.yaml": _HELM,
    "kustomization.yaml": KUSTOMIZE,
    "kustomization.yml": KUSTOMIZE,
    "Kustomization": KUSTOMIZE,
}


@dataclass(frozen=True)
class File:
    # Relative to the folder.
    path: PurePosixPath
    read: Callable[[], bytes]
    size: int

    @property
    def is_hidden(self) -> bool:
        return any(part.startswith(".") for part in self.path.parts)


def files(folder: Path) -> list[File]:
    """Return the files at any depth, sorted. Links are followed, and each file comes once."""
    return [
        File(
            PurePosixPath(path.relative_to(folder)),
            functools.partial(documents.read_bytes, path),
            path.stat().st_size if path.exists() else 0,
        )
        for path in _walk(folder, set())
    ]


def files_of_archive(path: Path) -> list[File]:
    """Return the regular files, sorted. They are read into memory: nothing is unpacked to disk."""
    found, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for number, member in enumerate(archive, start=1):
                if number > MAX_ARCHIVE_ENTRIES:
                    raise BadInput(f"it has more than {MAX_ARCHIVE_ENTRIES:,} entries: {_UNPACK}")
                name = PurePosixPath(member.name)
                if member.isfile() and _is_wanted(name.name):
                    _ARCHIVE_LIMIT.check(size := size + member.size)
                    content = archive.extractfile(member)
                    found[name] = content.read() if content else b""
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise BadInput("it is cut off, or is not a tar archive") from None
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None
    return [
        File(name, functools.partial(documents.as_utf8, data), len(data))
        for name, data in sorted(found.items())
    ]


def check_size(found: Iterable[File]) -> None:
    """Refuse files that are too large together, before any of them is read."""
    size = 0
    for file in found:
        if (size := size + file.size) > documents.MAX_BYTES:
            limit = f"{documents.MAX_BYTES >> 30} GiB"
            raise BadInput(f"with {file.path}, its JSON and YAML files are larger than {limit}")


def _walk(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    try:
        for path in sorted(folder.iterdir()) if _is_new(folder, seen) else ():
            if path.is_dir():
                yield from () if path.name == ".git" else _walk(path, seen)
            # Reading a broken link gives the error that names it.
            elif _is_wanted(path.name) and (not path.exists() or _is_new(path, seen)):
                yield path
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None


def _is_new(path: Path, seen: set[tuple[int, int]]) -> bool:
    status, before = path.stat(), len(seen)
    seen.add((status.st_dev, status.st_ino))
    return len(seen) > before


def _is_wanted(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS) or name in _NEEDS_RENDERING


def check_is_rendered(found: list[File]) -> None:
    """Refuse a chart or a kustomization, whose files are not the objects that get applied."""
    for file in found:
        if not file.is_hidden and (advice := _NEEDS_RENDERING.get(file.path.name)):
            raise BadInput(f"{file.path}: {advice}")
