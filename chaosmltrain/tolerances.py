"""Budgets over probe results, for use as `probe` tolerances. Each also requires that the probe passed.

The runner passes the probe's result as `value`. Each returns a bool and logs the reason for a miss. Before
any fault or restart, budgets on what a fault cost are met, so one hypothesis serves before and after.
"""

from collections.abc import Iterator

from chaosmltrain.activity.arguments import Amount, Fraction, Names, Seconds, Whole, require_among
from chaosmltrain.activity.results import FAIL, PASS, Verdict
from chaosmltrain.evidence.results import Continuity, LatestCheckpoint, Paced, Recovery, RestartResult
from chaosmltrain.runs.budgets import budget, not_passed, within

__all__ = ["checkpoint_fresh", "loss_continuous", "recovered_within", "throughput_kept"]


@budget(LatestCheckpoint, "latest_checkpoint")
def checkpoint_fresh(
    found: LatestCheckpoint,
    max_age: Seconds | None = None,
    max_steps_behind: Whole | None = None,
    must_hold: Names = (),
    after_fault: bool = False,
    allow_incomplete: bool = True,
    *,
    during_grace: bool = False,
) -> Iterator[str]:
    """Budget `latest_checkpoint`.

    `must_hold` lists any of "weights", "optimizer", "scheduler" and "rng". `after_fault` requires a
    checkpoint saved since the last fault struck, and `during_grace` one saved before its victims were gone.
    With `allow_incomplete` false, any unfinished checkpoint newer than the complete one is a miss, even a
    save in progress.
    """
    from chaosmltrain.saves.model import PARTS

    require_among("must_hold", must_hold, PARTS)
    yield from not_passed(found)
    yield from within(found, "age_seconds", most=max_age)
    yield from within(found, "steps_behind", most=max_steps_behind)
    if missing := [part for part in must_hold if part not in found.holds]:
        yield f"{found.name} shows no {' and no '.join(missing)}"
    if found.incomplete and not allow_incomplete:
        yield f"{', '.join(found.incomplete)} is incomplete"
    for wanted, saved, when in (
        (after_fault, found.saved_after_fault, "after the fault"),
        (during_grace, found.saved_during_grace, "during the grace period"),
    ):
        if wanted and found.faults and not saved:
            unknown_why = " that could be seen: probe the path before the fault" if saved is None else ""
            yield f"no checkpoint was saved {when}{unknown_why}"


@budget(Continuity, "loss_continuity")
def loss_continuous(
    found: Continuity, allow: Names = (), max_relative_shift: Amount | None = None
) -> Iterator[str]:
    """Budget `loss_continuity`, which needs no budget unless you want to be more lenient.

    `allow` lists causes to accept. `max_relative_shift` accepts a `loss_shifted` of up to that share of the
    loss. Every failed check must be accepted, not only the leading one. An inconclusive result is a miss.
    """
    from chaosmltrain.training.continuity.causes import HINTS

    require_among("allow", allow, HINTS)

    def misses(verdict: Verdict) -> Iterator[str]:
        restart = verdict if isinstance(verdict, RestartResult) else RestartResult(PASS)
        shift = restart.relative_shift
        small = max_relative_shift is not None and shift is not None and abs(shift) <= max_relative_shift
        # A restart can have several findings, and allowing the one that leads must not hide the others.
        failed = [
            Verdict(FAIL, check.reason, check.cause) for check in restart.checks if check.status == FAIL
        ]
        for each in (verdict, *failed):
            if not (each.status == PASS or each.cause in allow or (each.cause == "loss_shifted" and small)):
                yield each.reason.rstrip(".")

    # The result's own verdict is that of a restart, unless it is about the training as a whole.
    verdicts: list[Verdict] = [*found.restarts]
    if not any(restart.reason in found.reason for restart in verdicts):
        verdicts.append(found)
    if found.comeback:
        verdicts.append(found.comeback)
    yield from dict.fromkeys(miss for verdict in verdicts for miss in misses(verdict))


@budget(Recovery, "recovery")
def recovered_within(
    found: Recovery,
    max_time_to_first_step: Seconds | None = None,
    max_time_to_catch_up: Seconds | None = None,
    max_lost_steps: Whole | None = None,
    min_goodput: Fraction | None = None,
) -> Iterator[str]:
    """Budget `recovery`. A figure that is budgeted but could not be measured is a miss."""
    yield from not_passed(found)
    if found.faults or found.restart_count:
        yield from within(found, "seconds_to_first_step", most=max_time_to_first_step)
        yield from within(found, "seconds_to_catch_up", most=max_time_to_catch_up)
        yield from within(found, "lost_steps", most=max_lost_steps)
        yield from within(found, "goodput", least=min_goodput)


@budget(Paced, "recovery or training_progress")
def throughput_kept(found: Paced, min_ratio: Amount = 0.9) -> Iterator[str]:
    """Budget `recovery` or `training_progress`: steps per second, over those before the fault.

    The pace that counts is that during a partition or contention, and that after any other fault.
    """
    yield from not_passed(found)
    if found.faults or found.restart_count:
        yield from within(found, "throughput_ratio", least=min_ratio)
