"""Wait for as many points as a verdict on the loss needs, and give it."""

from dataclasses import replace

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.results import Continuity
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.logs.history import Curve
from chaosmltrain.logs.sources import open_log
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.runs.run import Run
from chaosmltrain.training.aftermath import await_aftermath, await_progress
from chaosmltrain.training.continuity.verdict import judge_log
from chaosmltrain.training.thinning import thinned_curve

# Catching up could take as long as the training itself, and would change nothing.
_BEYOND_DOUBT = ("diverged", "old_checkpoint_loaded", "restarted_from_scratch", "steps_skipped")
# A few points give a verdict. So many give every check its full strength, and are worth a short wait.
_AMPLE_POINTS = 64
_PATIENCE_SECONDS = 60


def read_reference(locations: tuple[str, ...], watch: LogWatch, access: Access) -> Curve:
    """It is read once and not watched: no fault is placed in it."""
    if set(locations) & set(watch.query.locations):
        raise Problem("`reference` must be the log of another run, not `log` itself.")
    try:
        history = open_log(replace(watch.query, locations=locations), access).read()
    except Problem as problem:
        raise Problem(f"`reference` cannot be read: {problem}") from None
    return history.lineage(len(history.attempts))


def await_verdict(
    run: Run,
    watch: LogWatch,
    timeout: float,
    expect_restart: bool | None,
    restart_step: int | None,
    reference: Curve | None,
    asynchronous: bool,
) -> Continuity:
    deadline, judged = Deadline(timeout), dict[object, Continuity]()
    patience: Deadline | None = None

    def judge(found: Timeline) -> Continuity:
        key = found.history.points, found.restarts, found.carried_on
        if key not in judged:
            judged.clear()
            judged[key] = judge_log(
                found.history,
                found.restarts,
                reference,
                found.view.usual_burst,
                saved=_saved_steps(found),
                asynchronous=asynchronous,
                carried_on=found.carried_on.issuperset(found.restarts),
            )
        return judged[key]

    def enough(found: Timeline) -> bool:
        nonlocal patience
        restarts = judge(found).restarts
        if restarts[-1].points_needed:
            return False
        if any(restart.cause in _BEYOND_DOUBT for restart in restarts):
            return True
        if not found.caught_up:
            return False
        patience = patience or Deadline(min(_PATIENCE_SECONDS, deadline.remaining / 2))
        ample = len(found.history.attempts[-1]) >= _AMPLE_POINTS
        # A log that falls silent has stalled only if the job is known to be unfinished.
        if found.view.is_quiet(deadline.seconds):
            return ample or found.job is None
        return ample or not patience.remaining

    found, trouble = await_aftermath(run, watch, deadline, expect_restart, restart_step, enough)
    # The trainer that this run started may have yet to add to a log that an earlier one left.
    is_all_old = run.recorder.trainer and not found.strikes and len(found.view.sightings) == 1
    if judge(found).cause == "diverged" and is_all_old:
        await_progress(watch, deadline, "a point of this run", lambda now: now.points > found.history.points)
        found, trouble = await_aftermath(run, watch, deadline, expect_restart, restart_step, enough)
    verdict = judge(found)
    if trouble and verdict.status != FAIL:
        verdict = replace(verdict, **vars(trouble))
    elif verdict.status == PASS and restart_step is not None and _has_no_seam(found, restart_step):
        reason = f"The log has no points on both sides of `restart_step` {restart_step}."
        verdict = replace(verdict, status=INCONCLUSIVE, reason=reason)
    return replace(verdict, comeback=trouble, curve=thinned_curve(found.history))


def _saved_steps(found: Timeline) -> dict[int, int]:
    """By attempt: the step that it could have resumed from, where the log and the checkpoints count alike."""
    saved: dict[int, int] = {}
    for strike in found.strikes if found.history.step_unit == "step" else ():
        steps = [marks["struck"].get("step") for marks in strike.fault.checkpoints.values()]
        reached = strike.fault.logs[found.view.key]["struck"]["step"]
        # Several places may be watched, such as exports and backups. Any of them may be the one to load.
        if strike.next_attempt and steps and None not in steps and min(steps) <= reached:
            saved.setdefault(strike.next_attempt, min(steps))
    return saved


def _has_no_seam(found: Timeline, step: int) -> bool:
    """Before the fault of a drill, that step may still lie ahead."""
    if found.view.first_look and not found.strikes:
        return False
    attempts = found.history.attempts
    return not any(
        attempt.first_step <= step <= attempt.last_step + attempt.stride for attempt in attempts[:-1]
    )
