"""Runs in the guest of lvm-vm: `records.py write|check PATH...`, on files or block devices.

`write` puts the same numbered record in each, syncs it, and only then counts it in /run/records. It
goes on from that count, until SIGTERM. `check` reads every slot, which must hold its last record.
"""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path

COUNT = Path("/run/records")
SIZE = 4096
# Far enough apart to be in different chunks of a thin pool. Later records replace earlier ones.
SLOTS, STRIDE = 101, 17 * SIZE


def record(number):
    return hashlib.shake_128(str(number).encode()).digest(SIZE)


def offset(number):
    return number * 37 % SLOTS * STRIDE


def write(files, count):
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    while not stopping:
        for file in files:
            assert os.pwrite(file, record(count), offset(count)) == SIZE
            os.fsync(file)
        count += 1
        COUNT.with_suffix(".new").write_text(str(count))
        COUNT.with_suffix(".new").rename(COUNT)
        # Leaves the guest's one processor to the agents.
        time.sleep(0.3)


def check(files, count):
    for path, file in files.items():
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        for number in range(max(0, count - SLOTS), count):
            assert os.pread(file, SIZE, offset(number)) == record(number), (path, number)
    print(count)


if __name__ == "__main__":
    action, *paths = sys.argv[1:]
    count = int(COUNT.read_text()) if COUNT.exists() else 0
    if action == "write":
        write([os.open(path, os.O_WRONLY | os.O_CREAT) for path in paths], count)
    else:
        check({path: os.open(path, os.O_RDONLY) for path in paths}, count)
