import os
from pathlib import Path


def write_private(path: Path, content: str | bytes) -> Path:
    """Atomically write a file that only its owner can read."""
    unfinished = path.with_name(f".{path.name}.new")
    unfinished.unlink(missing_ok=True)
    with os.fdopen(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return unfinished.replace(path)
