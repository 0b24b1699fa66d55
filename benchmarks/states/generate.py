"""Write one folder for each resume, and their labels in `expected.json`. Needs torch and safetensors."""

import argparse
import csv
import json
import os
import random
import warnings
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.states.layouts import LAYOUTS
from benchmarks.states.resuming import BUGS, oddities, resume
from benchmarks.states.training import Job, Process, draw

BUGS_PER_JOB = 3
# Times are those of a job of real size, whatever the order in which the files are written here.
BEGAN, STEP_SECONDS, DOWNTIME = 1_700_000_000, 2, 300


def write_attempt(folder: Path, number: int, job: Job, rows, states, names, began: float) -> None:
    """`began` is when step 0 would have ended."""
    for state in states:
        before = set(folder.rglob("*"))
        LAYOUTS[job.layout](folder / "checkpoints", state, names)
        for path in set(folder.rglob("*")) - before:
            os.utime(path, (began + state["step"] * STEP_SECONDS + 1,) * 2)
    log = folder / f"attempt-{number}.csv"
    with log.open("w", newline="") as file:
        writer = csv.DictWriter(file, job.columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows({**row, "timestamp": began + row["step"] * STEP_SECONDS} for row in rows)
    os.utime(log, (began + rows[-1]["step"] * STEP_SECONDS,) * 2)


def cases(out: Path, number: int, job: Job, used: Counter):
    chance, first = random.Random(job.seed), Process(job, job.seed)
    names = list(dict(first.model.named_parameters()))
    rows, states = first.train(job.stopped)
    states += [first.state()] * job.warned
    possible = [bug for bug, (_, is_loss) in BUGS.items() if is_loss(job, states[-1])]
    # The rarest first, since few jobs can have some of them.
    bugs = sorted(possible, key=lambda bug: (used[bug], chance.random()))[:BUGS_PER_JOB]
    used.update(bugs)
    last_save = (job.saved // job.interval + job.later) * job.interval
    end = last_save + chance.randint(job.interval // 2, job.interval - 1)
    for index, variant in enumerate(["plain", *chance.sample(oddities(job), BUGS_PER_JOB - 1), *bugs]):
        folder = out / f"{number:02d}-{index}"
        (folder / "checkpoints").mkdir(parents=True)
        kept = states[-job.earlier :]
        if variant == "optimizer_not_saved":
            kept[-1] = {part: value for part, value in kept[-1].items() if part != "optimizer"}
        write_attempt(folder, 1, job, rows, kept, names, BEGAN)
        later_rows, later_states = resume(job, states, variant).train(end)
        # A step that is counted twice would save over the checkpoint that it resumed from.
        later_states = [state for state in later_states if state["step"] > job.saved]
        began = BEGAN + (job.stopped - job.saved) * STEP_SECONDS + DOWNTIME
        write_attempt(folder, 2, job, later_rows, later_states, names, began)
        label = {"variant": "healthy", "causes": [], "oddity": variant}
        if variant in BUGS:
            label = {"variant": variant, "causes": BUGS[variant][0]}
        yield {"path": folder.name, **label, "job": asdict(job)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("--jobs", type=int, default=50)
    options = parser.parse_args()
    torch.set_num_threads(1)
    # Of saving in one process, and of the bugs themselves.
    warnings.simplefilter("ignore", UserWarning)
    used, expected = Counter(), []
    for number in range(options.jobs):
        job = draw(options.seed * 1000 + number, list(LAYOUTS))
        expected += cases(options.out, number, job, used)
    (options.out / "expected.json").write_text(json.dumps(expected, indent=1))


if __name__ == "__main__":
    main()
