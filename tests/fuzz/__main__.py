"""Fuzzes one parser with atheris: `python -m tests.fuzz TARGET FOLDER [libFuzzer's flags]`.

It goes on after a fault, and keeps one input for each line that raised, in FOLDER/faults.
"""

import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["elbowroom"]):
    from tests.fuzz import targets

target, folder = targets.TARGETS[sys.argv[1]], Path(sys.argv[2])
corpus, faults = folder / "corpus", folder / "faults"
for each in (corpus, faults):
    each.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(targets.SEEDS[target]):
    (corpus / f"seed-{number}").write_text(seed)


def attempt(data):
    try:
        target(data)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kept = faults / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if not kept.exists() or len(data) < kept.stat().st_size:
            kept.write_bytes(data)


defaults = ["-max_total_time=600", "-max_len=8192", "-print_final_stats=1"]
atheris.Setup(
    [sys.argv[0], str(corpus), f"-artifact_prefix={faults}/", *defaults, *sys.argv[3:]], attempt
)
atheris.Fuzz()
