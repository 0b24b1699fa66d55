"""What `state_continuity` costs on a pair of checkpoints: beside `torch.load`, larger, and in a bucket.

Each is a transformer with AdamW's state. Each reader runs in a process of its own, once to warm the page
cache and then for the median of its wall times. Memory is the peak resident.
"""

import argparse
import importlib
import json
import logging
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.contents_bucket import bucket_of

STEPS, REPEATS, SIZE, MAX_DISK = [1000, 1100], 3, 2.05e9, 45e9
SPEED_UP, MAX_MEGABYTES, MAX_GROWTH, MAX_REQUESTS, MAX_BYTES = 10, 200, 2, 300, 64e6
SPARSE = "sparse files: headers, counters and small tensors are real, and large tensors read as zeros"


def judge(path: str) -> dict:
    # Imported here, since a child's peak memory starts from its parent's.
    from chaosmltrain.checkpoint.probes import state_continuity

    # The probe would import these on its first call. The peer's imports are not timed either.
    for module in ("checkpoint.continuity", "saves.catalog", "saves.values.fingerprint"):
        importlib.import_module(f"chaosmltrain.{module}")

    logging.disable(logging.WARNING)
    start = time.perf_counter()
    result = state_continuity(path, restart_step=STEPS[0])
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    contents = result["restarts"] and result["restarts"][0]["contents"]
    # Giving up is fast too.
    assert contents and contents["tensors_compared"], result["reason"]
    seen, tensors = contents["tensors_compared"], contents["tensors"]
    share = f"{seen:,} of {tensors:,} tensors seen ({seen / tensors:.0%})"
    return {"seconds": seconds, "megabytes": megabytes, "status": result["status"], "seen": share}


def run(*command: object, **environment: str) -> dict:
    start = time.perf_counter()
    output = subprocess.check_output(list(map(str, command)), env=os.environ | environment)
    return json.loads(output) | {"whole": time.perf_counter() - start}


def ours(path: object) -> tuple:
    return sys.executable, "-m", "benchmarks.contents", "--judge", path


def timed(name: str, *command: object) -> dict:
    runs = [run(*command) for _ in range(1 + REPEATS)][1:]
    found = runs[0] | {key: statistics.median(each[key] for each in runs) for key in ("seconds", "whole")}
    found["megabytes"] = max(each["megabytes"] for each in runs)
    note = f"  {found['status']}, {found['seen']}" if "seen" in found else ""
    times = f"{found['seconds']:6.2f} s, {found['whole']:6.2f} s with imports"
    print(f"  {name:17}{times} {found['megabytes']:6.0f} MB{note}", flush=True)
    return found


def keeps_holes(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        os.pwrite(file.fileno(), b"x", 1 << 26)
        return os.fstat(file.fileno()).st_blocks * 512 < 1 << 25


@contextmanager
def pair(torch_python: str, size: float, layers: int, *, sharded=False, sparse: bool | None = None):
    """Unless told, the files are sparse only if real ones would not fit."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fits = 2 * size <= min(MAX_DISK, shutil.disk_usage(folder).free - 2e9)
        sparse = not fits if sparse is None else sparse
        if not (fits or (sparse and keeps_holes(folder))):
            sys.exit(f"No room for {2 * size / 1e9:.0f} GB in {folder.parent}. Set TMPDIR, or lower --scale.")
        what = {"size": size, "layers": layers, "steps": STEPS, "sparse": sparse, "sharded": sharded}
        found = run(torch_python, "-m", "benchmarks.contents_torch", folder, "--write", json.dumps(what))
        files = sum(path.is_file() for path in folder.rglob("*")) // len(STEPS)
        print(
            f"Two checkpoints of {found['bytes'] / 1e9:,.2f} GB and {found['tensors']:,} weight tensors,"
            f" each in {f'{files} files' if sharded else 'one file'}{f' ({SPARSE})' if sparse else ''}",
            flush=True,
        )
        yield folder


def target(text: str, met: bool) -> bool:
    print(f"  {text}: {'met' if met else 'MISSED'}", flush=True)
    return met


def on_disk(torch_python: str, scale: float):
    with pair(torch_python, SIZE * scale, 20, sparse=False) as folder:
        peer = timed("torch.load", torch_python, "-m", "benchmarks.contents_torch", folder)
        small = timed("state_continuity", *ours(folder))
    faster, whole = (peer[key] / small[key] for key in ("seconds", "whole"))
    yield target(
        f"{faster:.1f} times as fast, {whole:.1f} with imports (target: {SPEED_UP} without them,"
        f" under {MAX_MEGABYTES} MB)",
        faster >= SPEED_UP and small["megabytes"] < MAX_MEGABYTES,
    )
    with pair(torch_python, 10 * SIZE * scale, 28) as folder:
        large = timed("state_continuity", *ours(folder))
    growth = large["seconds"] / small["seconds"]
    yield target(f"{growth:.2f} times as long (target: under {MAX_GROWTH})", growth < MAX_GROWTH)


def in_bucket(torch_python: str, scale: float):
    print(f"In a bucket (target: at most {MAX_REQUESTS} requests and {MAX_BYTES / 1e6:g} MB for each)")
    for size, layers, sharded in ((1e9, 12, False), (1e12, 96, False), (1e12, 96, True)):
        with (
            pair(torch_python, size * scale, layers, sharded=sharded, sparse=size > MAX_DISK) as folder,
            bucket_of(folder, "job") as (endpoint, replies),
        ):
            found = run(*ours("gs://runs/job"), STORAGE_EMULATOR_HOST=endpoint, NO_GCE_CHECK="true")
        requests, sent = len(replies) / len(STEPS), sum(replies) / len(STEPS)
        yield target(
            f"{requests:g} requests and {sent / 1e6:.1f} MB for each, {found['seen']}",
            requests <= MAX_REQUESTS and sent <= MAX_BYTES,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--only", choices=("disk", "bucket"))
    parser.add_argument("--judge", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.judge:
        print(json.dumps(judge(options.judge)))
        sys.exit()
    # So that the files are deleted then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts = [
        part for name, part in (("disk", on_disk), ("bucket", in_bucket)) if options.only in (None, name)
    ]
    met = [each for part in parts for each in part(options.torch_python, options.scale)]
    sys.exit(not all(met))
