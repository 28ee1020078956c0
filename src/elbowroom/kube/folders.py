"""Lists the JSON and YAML files of a folder, or of a tar archive."""

import functools
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from elbowroom.kube import documents
from elbowroom.kube.errors import BadInput

# Those that `kubectl apply -f FOLDER` reads.
EXTENSIONS = (".json", ".yaml", ".yml")
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")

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

    @property
    def is_hidden(self) -> bool:
        return any(part.startswith(".") for part in self.path.parts)


def files(folder: Path) -> list[File]:
    """Return the files at any depth, sorted. Links are followed, and each file comes once."""
    return [
        File(PurePosixPath(path.relative_to(folder)), functools.partial(documents.read_bytes, path))
        for path in _walk(folder, set())
    ]


def files_of_archive(path: Path) -> list[File]:
    """Return the regular files, sorted. They are read into memory: nothing is unpacked to disk."""
    found, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isfile() and _is_wanted(name.name):
                    if (size := size + member.size) > documents.MAX_BYTES:
                        raise BadInput(f"larger than {documents.MAX_BYTES >> 30} GiB")
                    content = archive.extractfile(member)
                    found[name] = content.read() if content else b""
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise BadInput("it is cut off, or is not a tar archive") from None
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None
    return [File(name, functools.partial(documents.as_utf8, found[name])) for name in sorted(found)]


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
