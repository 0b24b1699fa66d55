"""What one activity's record shows, which is often not what the runner's `status` says. Pure."""

import json
from dataclasses import replace
from typing import Any

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Status, Verdict, accepts, mapping, number
from chaosmltrain.review.journal import Record, text

_REPAIR = "This says nothing about the training. Remove the error, then run the drill again."


def outcome(record: Record) -> Verdict:
    """Judge a record by itself. What that means for the run depends on when it ran."""
    name = repr(record.name)
    if record.was_interrupted:
        return Verdict(INCONCLUSIVE, f"The run was interrupted during {name}.")
    if record.raw["status"] != "succeeded":
        if record.is_action:
            return Verdict(INCONCLUSIVE, f"{name} failed: {record.error}", hint=_REPAIR)
        # Our probes raise only when they cannot look. Other extensions' probes raise to say "unhealthy".
        if record.is_ours:
            return Verdict(INCONCLUSIVE, f"{name} could not run: {record.error}", hint=_REPAIR)
        return Verdict(FAIL, f"{name} failed: {record.error}")
    if record.phase in ("method", "rollback"):
        return _untested(record)
    if record.raw.get("tolerance_met") is not True:
        return _own_miss(record) or _tolerance_miss(record)
    accepted = " Its tolerance accepts that." if _own_miss(record) else ""
    return Verdict(PASS, (text(record.output.get("reason")) or "It was within tolerance.") + accepted)


def meets_plain_tolerance(record: Record) -> bool | None:
    """Apply a tolerance that is only a value or a list. None if there is none, or it needs the runner."""
    tolerance, value = record.activity.get("tolerance"), _compared(record)
    if isinstance(tolerance, list):
        if len(tolerance) == 2 and all(number(item) is not None for item in (*tolerance, value)):
            return bool(tolerance[0] <= value <= tolerance[1])
        return value in tolerance
    if isinstance(tolerance, int) or (isinstance(tolerance, str) and "$" not in tolerance):
        return accepts(tolerance, value) if record.is_ours else bool(value == tolerance)
    return None


def _untested(record: Record) -> Verdict:
    """The runner applies no tolerance in the method or the rollbacks, and calls any exit code a success."""
    met = meets_plain_tolerance(record)
    if not met and (miss := _own_miss(record) or _bad_code(record)):
        return miss
    if met is False:
        return replace(_tolerance_miss(record), status=INCONCLUSIVE if record.is_action else FAIL)
    return Verdict(PASS, text(record.output.get("reason")) or "It ran without an error.")


def _own_miss(record: Record) -> Verdict | None:
    own = record.read(Verdict)
    if own is None or own.status == PASS:
        return None
    return Verdict(own.status, own.reason or f"{record.name!r} did not pass.", own.cause, own.hint)


def _bad_code(record: Record) -> Verdict | None:
    kind, code = record.provider.get("type"), number(_compared(record))
    status: Status = INCONCLUSIVE if record.is_action else FAIL
    if kind == "process" and code:
        return Verdict(status, f"{record.name!r} exited with code {code}.")
    if kind == "http" and code and code >= 400:
        return Verdict(status, f"{record.name!r} got HTTP status {code}.")
    return None


def _tolerance_miss(record: Record) -> Verdict:
    if reason := text(mapping(record.raw.get("budget")).get("reason")):
        return Verdict(FAIL, reason)
    tolerance, value = record.activity.get("tolerance"), _compared(record)
    provider = mapping(mapping(tolerance).get("provider"))
    if provider.get("module") == "chaosmltrain.tolerances":
        hint = "Add the control to the experiment, and the journal will say which limit was missed."
        return Verdict(FAIL, f"{record.name!r} missed its budget {text(provider.get('func'))}.", hint=hint)
    # Text that another tool returned may hold a secret that the journal does not mark as one.
    detail = ""
    if _is_figure(value) and all(map(_is_figure, tolerance if isinstance(tolerance, list) else [tolerance])):
        detail = f": it gave {json.dumps(value)}, where {json.dumps(tolerance)} was expected"
    return Verdict(FAIL, f"{record.name!r} was out of tolerance{detail}.")


def _is_figure(value: Any) -> bool:
    return value is None or isinstance(value, int | float)


def _compared(record: Record) -> Any:
    """What the runner compares with a tolerance."""
    output = record.raw.get("output")
    return mapping(output).get("status", output)
