"""Tell from a job's settings and its pace that it cannot be drilled, without waiting to see it. Pure."""

import re
from typing import NamedTuple

from chaosmltrain.activity.messages import time_span

# A kill, the steps that it redoes, and the resumed job's own saves.
INTERVALS_NEEDED = 4
SAVE_MORE_OFTEN = "make it save more often (`save_steps`, `every_n_train_steps` or its own flag)"

_VALUE = r"""["']?(?:\s*[=:]\s*|\s+|,[^()]*default=)([1-9][\d_]*)(?![\w.])"""
_INTERVAL = re.compile(
    rf"(?i)(?<![\w-])(-*(?:(?:save|checkpoint|checkpointing|ckpt)[-_](?:steps|every|interval|freq\w*|period)"
    rf"(?:[-_](?:n[-_])?(?:steps|iters))?|every_n_train_steps)){_VALUE}"
)
_TOTAL = re.compile(rf"(?i)(?<![\w-])(--(?:(?:max|total|num|train)[-_])?(?:steps|iters|iterations)){_VALUE}")
# The first steps are slow, and a guess must not stop a job that would have made it.
_MARGIN = 1.5


class Setting(NamedTuple):
    name: str
    steps: int

    def __str__(self) -> str:
        return f"`{self.name}` is {self.steps:,}"


def interval_in(text: str) -> Setting | None:
    return _last(_INTERVAL, text)


def _last(pattern: re.Pattern[str], text: str) -> Setting | None:
    found = pattern.findall(text)
    return Setting(found[-1][0], int(found[-1][1].replace("_", ""))) if found else None


def too_short(command: str) -> str | None:
    interval, total = interval_in(command), _last(_TOTAL, command)
    if not (interval and total and total.steps < 2 * interval.steps):
        return None
    return (
        f"The run is too short to drill: {total} and {interval}, and a drill takes about {INTERVALS_NEEDED} "
        "checkpoint intervals. Raise the first, or lower the second."
    )


def too_far(interval: Setting | None, step: int, pace: float, timeout: float) -> str | None:
    """The job is at `step`, and has yet to save."""
    if not interval or pace <= 0 or (seconds := (-step % interval.steps) / pace) < _MARGIN * timeout:
        return None
    return (
        f"The first checkpoint is about {time_span(round(seconds))} away: {interval}, and the job makes "
        f"{pace:.3g} steps per second. For the drill, lower `{interval.name}` to about "
        f"{max(10, int(float(f'{20 * pace:.1g}')))}, or raise `--timeout`."
    )


def ended_early(when: str) -> str:
    return (
        f"The run is too short to drill: it finished {when}. A drill takes about {INTERVALS_NEEDED} "
        f"checkpoint intervals: give the job more steps or epochs, or {SAVE_MORE_OFTEN}."
    )
