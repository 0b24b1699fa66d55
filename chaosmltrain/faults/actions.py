"""Actions on the run's ledger."""

from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.activity.results import PASS, Result
from chaosmltrain.evidence.results import Undone
from chaosmltrain.faults.injection import Injection, fault_action
from chaosmltrain.runs.activities import activity
from chaosmltrain.runs.run import Context
from chaosmltrain.runs.undo import describe_leftovers

__all__ = ["mark_fault", "undo_faults"]


@activity
def undo_faults(context: Context) -> Undone:
    """Undo all that this run changed, newest first, and end the trainers that it started.

    Each change is undone with the credentials that made it. Calling this again is harmless. It carries on
    past a failure, and then raises with what is left.

    Returns `undone`, a description of each change.
    """
    changes = context.run.undo()
    if left := [change for change in changes if not change.undone]:
        raise Problem(describe_leftovers(left))
    reason = f"Undid {counted(len(changes), 'change')}." if changes else "Nothing was left to undo."
    return Undone(PASS, reason, undone=[change.description for change in reversed(changes)])


@fault_action
def mark_fault(
    injection: Injection,
    name: str = "a fault from another tool",
    *,
    ends_processes: bool = True,
    hit: bool | None = None,
) -> Result:
    """Mark the place of a fault that another tool injects next, so that the probes judge it like our own.

    Call it just before that tool's action. Set `ends_processes` to false for a fault that the training should
    ride out. Nothing here can tell whether the fault touched the training, so the run is inconclusive unless
    the log shows a restart, or you set `hit` or `allow_unconfirmed`.

    With `during_save` it returns when a save begins, and the step that the training resumes from must then
    show that the other tool struck in time.

    Returns `hit` and `fault`, the fault's number in this run.
    """
    if injection.during_save and not ends_processes:
        raise Problem("`during_save` needs `ends_processes`: only a restart shows when another tool struck.")
    if injection.dry_run:
        return injection.planned(f"Would mark {name}.", name=name)
    with injection.strike(ends_processes=ends_processes, by_another_tool=True):
        return injection.landed(f"Marked {name}.", hit, name=name)
