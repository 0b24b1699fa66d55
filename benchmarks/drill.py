"""How long the whole drill of the demo trainer takes, and how much of that is the drill's own.

The trainer's share is what the launches and steps in its captured output take when it runs alone. The rest
is overhead, with any slowing of the trainer. What the drill does while the trainer steps is not in it.
"""

import argparse
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(sysconfig.get_path("scripts"))
CHAOS = [str(SCRIPTS / "chaos"), "--no-version-check", "mltrain"]
TRAINER = [str(SCRIPTS / "chaosmltrain-demo"), "--checkpoints", "out"]
DRILL = [*CHAOS, "drill", "--", *TRAINER]
# Four whole checkpoint intervals, so that saves count as often as in any training.
TIMED_STEPS = 200
TIMED_LAUNCHES = 5


class Timing(NamedTuple):
    wall: float
    launches: int
    start_seconds: float
    steps: int
    step_seconds: float

    @property
    def trainer(self) -> float:
        return self.launches * self.start_seconds + self.steps * self.step_seconds

    @property
    def overhead(self) -> float:
        return self.wall - self.trainer


def step_times(folder: str, last_step: int) -> list[float]:
    """The seconds from the trainer's launch to each step that it logs."""
    start = time.perf_counter()
    command = [*TRAINER, f"--steps={last_step}"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as trainer:
        assert trainer.stdout
        return [time.perf_counter() - start for line in trainer.stdout if line.startswith("step ")]


def alone() -> tuple[float, float]:
    """The seconds of a start-up and of a step. The start-ups resume, as all but one of a drill's do."""
    with tempfile.TemporaryDirectory() as folder:
        times = step_times(folder, TIMED_STEPS + 1)
        step = (times[-1] - times[0]) / TIMED_STEPS
        firsts = [step_times(folder, len(times) + 1 + launch)[0] for launch in range(TIMED_LAUNCHES)]
    return statistics.median(firsts) - step, step


def launches_and_steps(folder: Path) -> tuple[int, int]:
    """A launch says where it resumed, unless it begins a training."""
    outputs = [path.read_text().splitlines() for path in folder.glob(".chaosmltrain/*/training-*/output.log")]
    launches = sum(n == 0 or line.startswith("Resumed") for lines in outputs for n, line in enumerate(lines))
    return launches, sum(line.startswith("step ") for lines in outputs for line in lines)


def measure() -> Timing:
    start_seconds, step_seconds = alone()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = subprocess.run(DRILL, cwd=folder, capture_output=True, text=True)
        wall = time.perf_counter() - start
        launches, steps = launches_and_steps(Path(folder))
    if run.returncode or not steps:
        sys.exit(f"The drill exited {run.returncode}, with {steps} steps captured:\n{run.stderr}{run.stdout}")
    return Timing(wall, launches, start_seconds, steps, step_seconds)


def main(runs: int) -> None:
    timings = []
    for number in range(1, runs + 1):
        timings.append(each := measure())
        print(
            f"Run {number}: {each.wall:.1f} s = {each.launches} launches x {each.start_seconds:.2f} s"
            f" + {each.steps} steps x {1000 * each.step_seconds:.1f} ms + {each.overhead:.1f} s of overhead",
            flush=True,
        )
    wall, trainer, overhead, fraction = map(
        statistics.median,
        zip(*((t.wall, t.trainer, t.overhead, t.overhead / t.wall) for t in timings), strict=True),
    )
    print(f"The whole drill of the demo trainer, median of {runs}: {wall:.1f} s (target: under 30 s)")
    print(f"  the trainer's start-ups and steps: {trainer:.1f} s")
    print(f"  the drill's own overhead: {overhead:.1f} s, {fraction:.1%} (target: under 20%)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    main(parser.parse_args().runs)
