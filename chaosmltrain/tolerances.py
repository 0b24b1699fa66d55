"""Budgets over probe results, for use as `probe` tolerances. Each also requires that the probe passed.

The runner passes the probe's result as `value`. Each returns a bool and logs the reason for a miss. Before
any fault or restart, budgets on what a fault cost are met, so one hypothesis serves before and after.
"""

from collections.abc import Iterator
from typing import Any

from chaosmltrain.activity.arguments import Amount, Fraction, Names, Seconds, Whole, require_among
from chaosmltrain.runs.budgets import at_least, at_most, budget, not_passed

__all__ = ["checkpoint_fresh", "loss_continuous", "recovered_within", "throughput_kept"]


@budget(needs="age_seconds", probe="latest_checkpoint")
def checkpoint_fresh(
    max_age: Seconds | None = None,
    max_steps_behind: Whole | None = None,
    must_hold: Names = (),
    after_fault: bool = False,
    allow_incomplete: bool = True,
    *,
    during_grace: bool = False,
    value: Any = None,
) -> Iterator[str]:
    """Budget `latest_checkpoint`.

    `must_hold` lists any of "weights", "optimizer", "scheduler" and "rng". `after_fault` requires a
    checkpoint saved since the last fault struck, and `during_grace` one saved before its victims were gone.
    With `allow_incomplete` false, any unfinished checkpoint newer than the complete one is a miss, even a
    save in progress.
    """
    from chaosmltrain.saves.model import PARTS

    require_among("must_hold", must_hold, PARTS)
    yield from not_passed(value)
    yield from at_most(value, "age_seconds", max_age)
    yield from at_most(value, "steps_behind", max_steps_behind)
    if missing := [part for part in must_hold if part not in value["holds"]]:
        yield f"{value['name']} shows no {' and no '.join(missing)}"
    if value["incomplete"] and not allow_incomplete:
        yield f"{', '.join(value['incomplete'])} is incomplete"
    for wanted, key, when in (
        (after_fault, "saved_after_fault", "after the fault"),
        (during_grace, "saved_during_grace", "during the grace period"),
    ):
        if wanted and value["faults"] and not value[key]:
            unknown_why = " that could be seen: probe the path before the fault" if value[key] is None else ""
            yield f"no checkpoint was saved {when}{unknown_why}"


@budget(needs="restarts", probe="loss_continuity")
def loss_continuous(
    allow: Names = (), max_relative_shift: Amount | None = None, *, value: Any = None
) -> Iterator[str]:
    """Budget `loss_continuity`, which needs no budget unless you want to be more lenient.

    `allow` lists causes to accept. `max_relative_shift` accepts a `loss_shifted` of up to that share of the
    loss. Every failed check must be accepted, not only the leading one. An inconclusive result is a miss.
    """
    from chaosmltrain.training.continuity.causes import HINTS

    require_among("allow", allow, HINTS)

    def misses(verdict: dict[str, Any]) -> Iterator[str]:
        shift = verdict.get("relative_shift")
        small = max_relative_shift is not None and shift is not None and abs(shift) <= max_relative_shift
        # A restart can have several findings, and allowing the one that leads must not hide the others.
        others = [check for check in verdict.get("checks", ()) if check["status"] == "fail"]
        for each in (verdict, *others):
            cause = each.get("cause")
            if not (each["status"] == "pass" or cause in allow or (cause == "loss_shifted" and small)):
                yield each["reason"].rstrip(".")

    # The result's own verdict is that of a restart, unless it is about the training as a whole.
    verdicts = list(value["restarts"])
    if not any(restart["reason"] in value["reason"] for restart in verdicts):
        verdicts.append(value)
    if value.get("comeback"):
        verdicts.append(value["comeback"])
    yield from dict.fromkeys(miss for verdict in verdicts for miss in misses(verdict))


@budget(needs="lost_steps", probe="recovery")
def recovered_within(
    max_time_to_first_step: Seconds | None = None,
    max_time_to_catch_up: Seconds | None = None,
    max_lost_steps: Whole | None = None,
    min_goodput: Fraction | None = None,
    *,
    value: Any = None,
) -> Iterator[str]:
    """Budget `recovery`. A figure that is budgeted but could not be measured is a miss."""
    yield from not_passed(value)
    if value["faults"] or value["restart_count"]:
        yield from at_most(value, "seconds_to_first_step", max_time_to_first_step)
        yield from at_most(value, "seconds_to_catch_up", max_time_to_catch_up)
        yield from at_most(value, "lost_steps", max_lost_steps)
        yield from at_least(value, "goodput", min_goodput)


@budget(needs="throughput_ratio", probe="recovery or training_progress")
def throughput_kept(min_ratio: Amount = 0.9, *, value: Any = None) -> Iterator[str]:
    """Budget `recovery` or `training_progress`: steps per second, over those before the fault.

    The pace that counts is that during a partition or contention, and that after any other fault.
    """
    yield from not_passed(value)
    if value["faults"] or value.get("restart_count"):
        yield from at_least(value, "throughput_ratio", min_ratio)
