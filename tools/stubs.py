"""Generates the Python module and the type stub of each .proto file, beside it or in a folder."""

import sys
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]
# Each folder that has .proto files, with the folder from which its modules are imported. A file's
# name in protobuf's one descriptor pool is its import path, so no two files share a name there.
FOLDERS = {"src": "src", "benchmarks": "."}


def generate(output: Path) -> None:
    for folder, import_root in FOLDERS.items():
        target = output / import_root
        target.mkdir(parents=True, exist_ok=True)
        flags = [f"-I{ROOT / import_root}", f"--python_out={target}", f"--pyi_out={target}"]
        for file in sorted((ROOT / folder).rglob("*.proto")):
            if protoc.main(["protoc", *flags, str(file)]):
                sys.exit(f"protoc cannot compile {file.relative_to(ROOT)}")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else ROOT)
