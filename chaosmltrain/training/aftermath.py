"""Watch a log until there is proof that the training came back, or a reason why there is none."""

from collections.abc import Callable

from chaosmltrain.activity.results import INCONCLUSIVE, Verdict
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.placing import derive
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.runs.run import Run
from chaosmltrain.training import diagnoses


def await_aftermath(
    run: Run,
    watch: LogWatch,
    deadline: Deadline,
    expect_restart: bool | None = None,
    restart_step: int | None = None,
    enough: Callable[[Timeline], bool] = lambda timeline: timeline.caught_up,
) -> tuple[Timeline, Verdict | None]:
    """With no fault recorded, the log as it stands. After one, wait until there is `enough`.

    The dying attempt's last points, a running process and exit code 0 prove nothing. Proof is a new attempt
    that gets past the old one's final step. The verdict is set if the wait ended without that.
    """
    watch.await_points(deadline)
    for _ in deadline.polls("the training to come back", watch.interval):
        view = watch.look()
        acting = [fault for fault in view.faults if not fault.latent]
        found = Timeline(view, view.history, range(0))
        if acting and acting[-1].state == "started":
            continue
        if trouble := diagnoses.unjudgeable(view):
            return found, trouble
        found = derive(view, expect_restart, restart_step)
        if trouble := diagnoses.beyond_hope(found):
            return found, trouble
        if not acting or (found.came_back and enough(found)):
            return found, _unconfirmed(run, found)
        if found.job and found.job.ended:
            return found, diagnoses.diagnose_ending(found, found.job) or _unconfirmed(run, found)
    if acting[-1].state == "started":
        return found, Verdict(
            INCONCLUSIVE, f"{acting[-1].action} had not landed after {deadline.seconds:g} s."
        )
    return found, diagnoses.diagnose_wait(found, deadline.seconds) or _unconfirmed(run, found)


def _unconfirmed(run: Run, found: Timeline) -> Verdict | None:
    """A restart in any log of the run shows that a fault hit."""
    return diagnoses.unconfirmed(found) and diagnoses.unconfirmed(found, *map(derive, run.logs.look()))
