"""Watch a job's first steps, until it has shown where its loss and its checkpoints are."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chaosmltrain.activity.messages import Missing, Problem, counted, time_span
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.drilling import outlook, places
from chaosmltrain.drilling.session import Session
from chaosmltrain.drilling.tally import Stopped
from chaosmltrain.evidence.log_view import LogView
from chaosmltrain.local.keeper import SCRATCH_ADVICE
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.saves.model import Checkpoint

_POLL_SECONDS = 0.05
_MOST_CANDIDATES = 40
# The output is never buffered, so a file must log this many times as often to be preferred.
_OUTPUT_WEIGHT = 4
# A file's time may trail the clock. And weights for export may be saved just ahead of the whole state.
_TICK_SECONDS, _LINGER_SECONDS = 0.02, 0.5
_PACE_SECONDS, _PACE_SIGHTINGS = 3, 4
_SAVES_WITHOUT_A_LOSS = 3
_SETTINGS_BYTES = 1 << 16


@dataclass(frozen=True)
class Found:
    # None for the job's output.
    log: str | None
    view: LogView
    watch: CheckpointWatch
    checkpoint: Checkpoint
    # From the launch to the first point, and from that to the first save.
    start_seconds: float
    interval_seconds: float
    save_seconds: float | None


class Discovery:
    def __init__(self, session: Session, say: Callable[[str], None]) -> None:
        self._session, self._job, self._say = session, session.job, say
        self._began = self._silent_until = time.time()
        self._logs: dict[str | None, LogWatch] = {}
        self._places: dict[str, CheckpointWatch] = {}
        self._saves: defaultdict[str, list[Checkpoint]] = defaultdict(list)
        self._sorted: set[str] = set()
        self._why_no_loss = ""
        self._has_looked_ahead = False
        self._add_log(self._job.variables.get("log"))
        if self._job.place:
            self._places[self._job.place] = session.watch(self._job.place)

    def await_found(self) -> Found:
        log, views = None, dict[str | None, LogView]()

        def awaited() -> str:
            return "a first checkpoint" if views else "a first loss"

        for _ in Deadline(self._job.timeout).polls(awaited, _POLL_SECONDS):
            has_ended, looked = self._session.training.state().last_exit_code is not None, time.time()
            self._sort_writes()
            views = self._views()
            self._silent_until = self._silent_until if views else looked
            place = self._place()
            self._session.require_all_kept()
            log = max(
                views,
                key=lambda each: views[each].history.points * (1 if each else _OUTPUT_WEIGHT),
                default=None,
            )
            if has_ended:
                raise self._ended(views.get(log))
            if views and place:
                return self._found(log, views[log], place)
            if views:
                self._look_ahead(views[log])
            elif (
                len(self._logs) == 1
                and None in self._logs
                and self._save_count >= _SAVES_WITHOUT_A_LOSS
                and self._job.traced
            ):
                break
        raise self._session.stopped(self._no_save(views[log]) if views else self._no_loss())

    def _add_log(self, log: str | None) -> None:
        given, run = self._job.variables, self._session.run
        query = LogQuery((log,) if log else run.default_log or (), given.get("metric"), given.get("pattern"))
        self._logs.setdefault(log, run.logs.watch(query, run.context().access))

    def _sort_writes(self) -> None:
        keeper, given = self._session.keeper, self._job.variables
        for path in keeper.written.copy().keys() - self._sorted:
            self._sorted.add(path)
            place = places.checkpoints_of(path, keeper.is_new)
            if (
                place
                and not self._job.place
                and place not in self._places
                and len(self._places) < _MOST_CANDIDATES
            ):
                self._places[place] = self._session.watch(place)
            if (
                "log" not in given
                and len(self._logs) < _MOST_CANDIDATES
                and (log := places.log_of(path, keeper.is_new))
            ):
                self._add_log(log)

    def _views(self) -> dict[str | None, LogView]:
        """Of the logs that have gained a point. A file may begin with those of an earlier run."""
        views = {}
        for log, watch in self._logs.items():
            try:
                view = watch.look()
            except Problem as problem:
                if log == self._job.variables.get("log") and log and not isinstance(problem, Missing):
                    raise
                self._why_no_loss = (
                    self._why_no_loss if log != self._job.variables.get("log") else str(problem)
                )
            else:
                if log is None or len(view.sightings) > 1:
                    views[log] = view
        return views

    def _place(self) -> str | None:
        """A model that was fetched or prepared before the first step is no checkpoint of this training."""
        sure = {}
        for place, watch in self._places.items():
            saves = self._saves[place]
            with suppress(*(() if self._job.place else (Problem,))):
                if (newest := watch.newest()) and self._is_own(newest) and newest not in saves[-1:]:
                    saves.append(newest)
            is_late = saves and saves[-1].modified >= self._silent_until - _TICK_SECONDS
            if saves and (
                self._job.place
                or len(saves) > 1
                or (is_late and (saves[-1].step or _is_whole_state(saves[-1])))
            ):
                sure[place] = saves[-1]
        best = max(sure, key=lambda place: (_is_whole_state(sure[place]), -len(place)), default=None)
        if best and not _is_whole_state(sure[best]) and self._saves[best][0].age < _LINGER_SECONDS:
            return None
        return best

    def _is_own(self, checkpoint: Checkpoint) -> bool:
        if self._job.place:
            return checkpoint != self._session.inherited
        return any(file.path in self._session.keeper.written for file in checkpoint.files)

    @property
    def _save_count(self) -> int:
        return max(map(len, self._saves.values()), default=0)

    def _found(self, log: str | None, view: LogView, place: str) -> Found:
        keeper, watch, newest = self._session.keeper, self._places[place], self._saves[place][-1]
        if "://" not in place:
            keeper.claim(place)
            files = (file for each in watch.survey(everything=True).checkpoints for file in each.files)
            at_risk = sum(file.size for file in files if not keeper.has(file.path))
            keeper.require_room(at_risk, f"the checkpoints that were in {places.shown(place)}")
        began = [keeper.written[file.path] for file in newest.files if file.path in keeper.written]
        timed = [newest.modified - min(began)] if began else []
        return Found(
            log,
            view,
            watch,
            newest,
            self._silent_until - self._began,
            time.time() - self._silent_until,
            next((seconds for seconds in timed if seconds > 0), None),
        )

    def _look_ahead(self, view: LogView) -> None:
        seen = view.sightings[1:]
        if self._save_count or len(seen) < _PACE_SIGHTINGS or seen[-1].time - seen[0].time < _PACE_SECONDS:
            return
        pace = (seen[-1].step - seen[0].step) / (seen[-1].time - seen[0].time)
        if self._has_looked_ahead or view.history.step_unit != "step" or pace <= 0:
            return
        self._has_looked_ahead = True
        command, output = self._job.variables["command"], self._session.training.orders.outputs[0]
        told = outlook.interval_in(" ".join(command)) or outlook.interval_in(_head(output))
        if reason := outlook.too_far(told, seen[-1].step, pace, self._job.timeout):
            raise Stopped(reason)
        # A value in the script may be only a default, so the drill waits to see.
        written = outlook.interval_in(
            "".join(_head(word) for word in command if word.endswith((".py", ".sh")))
        )
        if not told and (reason := outlook.too_far(written, seen[-1].step, pace, self._job.timeout)):
            self._say(f"Going by the script: {reason}")

    def _ended(self, view: LogView | None) -> Stopped:
        code, seconds = (
            self._session.training.state().last_exit_code or 0,
            time_span(time.time() - self._began),
        )
        where = f"at {view.history.step_unit} {view.history.last_step}" if view else "with no loss logged"
        if code:
            ending = f"was ended by signal {-code}" if code < 0 else f"crashed with exit code {code}"
            return self._session.stopped(f"The command {ending} after {seconds}, {where}, before any fault.")
        if not view:
            done = f" If it found its work done: {SCRATCH_ADVICE}" * (not self._save_count)
            return self._session.stopped(f"The command exited after {seconds}. {self._no_loss()}{done}")
        return self._session.stopped(
            too_short(f"{where}, after {seconds} and {counted(self._save_count, 'checkpoint')}")
        )

    def _no_loss(self) -> str:
        given = self._job.variables
        if given.keys() & {"log", "metric", "pattern"} and self._why_no_loss:
            return f"No loss was found: {self._why_no_loss}"
        return (
            f"The command logged no loss in {time_span(time.time() - self._began)}, in its output or in a "
            "file. Have it print a line such as `step 10 loss 2.31`, or give `--log`, `--metric` or "
            "`--pattern`."
        )

    def _no_save(self, view: LogView) -> str:
        reached = f"by {view.history.step_unit} {view.history.last_step}, in {time_span(self._job.timeout)}"
        for place, watch in self._places.items():
            with suppress(Problem):
                if (newest := watch.newest()) and not self._is_own(newest) and not self._job.place:
                    return (
                        f"The newest checkpoint in {places.shown(place)} is still {newest.name}, of another "
                        f"run. {SCRATCH_ADVICE}"
                    )
        where = f" in {places.shown(self._job.place)}" if self._job.place else ""
        return (
            f"The job saved no checkpoint{where} {reached}: {outlook.SAVE_MORE_OFTEN}, or raise "
            "`--timeout`. If it saves to a bucket, from another process or in a layout of its own, give "
            "`--checkpoints`."
        )


def too_short(where: str) -> str:
    return (
        f"The run is too short to drill: it finished {where}. A drill takes about {outlook.INTERVALS_NEEDED} "
        f"checkpoint intervals: give the job more steps or epochs, or {outlook.SAVE_MORE_OFTEN}."
    )


def _is_whole_state(checkpoint: Checkpoint) -> bool:
    return "optimizer" in checkpoint.holds


def _head(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with Path(path).open(encoding="utf-8", errors="replace") as file:
        return file.read(_SETTINGS_BYTES)
