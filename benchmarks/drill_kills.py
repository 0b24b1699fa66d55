"""SIGKILL drills at random moments, over existing checkpoints. Does `recover` leave all as it was?"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.drill import CHAOS, DRILL, TRAINER
from tests.support.drills import contents

MARK = "CHAOSMLTRAIN_BENCHMARK_FOLDER"
# Three checkpoints, all of which the drilled trainer will rotate away.
EARLIER_WORK = [*TRAINER, "--steps=100", "--save-every=25", "--step-seconds=0"]
NOT_THE_USERS = (".chaosmltrain", "chaostoolkit.log")
# Drills vary in length. Moments are drawn past the usual end, so that a slow drill's last ones count too.
REACH = 1.25
PATIENCE_SECONDS = 300


class Trial(NamedTuple):
    seconds: float
    was_killed: bool
    had_changed_files: bool
    misses: list[str]


def users_files(folder: str) -> dict[str, bytes | str | None]:
    return {name: each for name, each in contents(folder).items() if Path(name).parts[0] not in NOT_THE_USERS}


def differences(folder: str, before: dict[str, bytes | str | None]) -> list[str]:
    now = users_files(folder)
    return [
        f"{name} is {'gone' if name not in now else 'changed' if name in before else 'new'}"
        for name in sorted({name for name, _ in before.items() ^ now.items()})
    ]


def end_leftovers(folder: str) -> list[str]:
    """Kill and name the processes that inherited this trial's mark."""
    left = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK) == folder:
                left.append(f"process {pid} is left: {' '.join(process.cmdline())}")
                process.kill()
    return left


def trial(moment: float) -> Trial:
    """A drill that ends before the moment must have passed, and gets the same checks."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+") as console:
        place = {"cwd": folder, "env": {**os.environ, MARK: folder}, "stdout": console, "stderr": console}
        subprocess.run(EARLIER_WORK, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        before, start = users_files(folder), time.perf_counter()
        try:
            with subprocess.Popen(DRILL, **place) as drill:
                with suppress(subprocess.TimeoutExpired):
                    drill.wait(moment)
                drill.kill()
            seconds, was_killed = time.perf_counter() - start, drill.returncode == -signal.SIGKILL
            try:
                had_changed_files = users_files(folder) != before
            except FileNotFoundError:  # The trainer has yet to end.
                had_changed_files = True
            recover = subprocess.run([*CHAOS, "recover"], **place, timeout=PATIENCE_SECONDS)
        finally:
            misses = end_leftovers(folder)
        misses += differences(folder, before)
        if drill.returncode and not was_killed:
            misses.append(f"the drill exited {drill.returncode}")
        if recover.returncode:
            misses.append(f"recover exited {recover.returncode}")
        if misses:
            console.seek(0)
            print(f"MISS after {seconds:.2f} s: {'; '.join(misses)}\n{console.read()}", flush=True)
    return Trial(seconds, was_killed, had_changed_files, misses)


def kill(seed: int, usual_seconds: float, number: int) -> Trial:
    """If the drill ends first, it runs again with a new moment, which keeps the moments uniform."""
    moments = random.Random(f"{seed}/{number}")
    while True:
        result = trial(moments.uniform(0, REACH * usual_seconds))
        if result.was_killed or result.misses:
            print(f"  {number}: {'MISS' if result.misses else 'clean'} at {result.seconds:.2f} s", flush=True)
            return result


def main(count: int, seed: int, jobs: int) -> bool:
    with ThreadPoolExecutor(jobs) as pool:
        whole = list(pool.map(trial, [PATIENCE_SECONDS] * jobs))
        if any(each.misses or each.was_killed for each in whole):
            sys.exit("A drill that was left alone did not end cleanly.")
        usual_seconds = max(each.seconds for each in whole)
        print(f"A whole drill takes {usual_seconds:.1f} s, {jobs} at a time. Kills, seed {seed}:", flush=True)
        trials = list(pool.map(partial(kill, seed, usual_seconds), range(1, count + 1)))
    clean = sum(not each.misses for each in trials)
    print(f"{clean} of {count} kills left every byte as before and no process, after recover (target: all)")
    print(f"{sum(each.had_changed_files for each in trials)} of them came while the files were changed")
    return clean == count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="how many drills run side by side")
    sys.exit(not main(**vars(parser.parse_args())))
