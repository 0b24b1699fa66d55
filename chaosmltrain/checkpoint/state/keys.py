"""A part that the checkpoint of the resume does not hold cannot have been restored from it."""

import re

from chaosmltrain.checkpoint.state import counters
from chaosmltrain.checkpoint.state.crossing import Crossing, Save, Span
from chaosmltrain.evidence import parts
from chaosmltrain.evidence.parts import Part, Parts, absent, lost, unknown
from chaosmltrain.saves import roles

_STATE: dict[roles.Role, tuple[str, str]] = {
    roles.OPTIMIZER: ("optimizer_state_lost", "optimizer state"),
    roles.SCALER: ("optimizer_state_lost", "loss scaler"),
    roles.SCHEDULER: ("lr_schedule_reset", "scheduler"),
    roles.LOADER: ("data_replayed", "position in the data"),
    roles.AVERAGE: ("ema_state_lost", "moving average"),
}
_NAMES_AN_OPTIMIZER = re.compile(r"(^|[/.])optim(izer)?(_?(name|type|class))?$", re.IGNORECASE)
_HAS_STATE = re.compile(r"adam|rms|ada[dfgl]|lion|lamb|muon|shampoo", re.IGNORECASE)


def check(crossing: Crossing) -> Parts:
    start, tables = crossing.across.start, []
    others = [crossing.across.end, *([crossing.before.start] if crossing.before else [])]
    if any(save.content.listed_share < 1 for save in (start, *others)):
        return {}
    for role, (cause, what) in _STATE.items():
        holders = [save for save in others if _holds(save, role)]
        # A scheduler and a loader can be set from the step, and their counters then say so.
        is_derived = role in (roles.SCHEDULER, roles.LOADER) and _counts_on(crossing, role)
        # With no earlier save to hold it, a part may have begun since.
        was_there = role == roles.OPTIMIZER or len(holders) == 2
        if holders and was_there and not _holds(start, role) and not is_derived:
            evidence = (
                f"{start.name}, which the job resumed from, holds no {what}, but {holders[-1].name} does."
            )
            tables.append({parts.part_lost_by(cause): lost(cause, evidence)})
    if not (start.content.trees or any(_holds(save, roles.OPTIMIZER) for save in (start, *others))):
        tables.append({"optimizer": _never_saved(start)})
    return parts.of_one_restart(*tables)


def _holds(save: Save, role: roles.Role) -> bool:
    if role in (roles.OPTIMIZER, roles.AVERAGE):
        return any(roles.role_of(name) == role for name in save.content.tensors)
    names = save.content.numbers_of(role)
    return (
        role in save.holds
        if role == roles.SCHEDULER
        else any("epoch" not in n.split("/")[-1:] for n in names)
    )


def _counts_on(crossing: Crossing, role: roles.Role) -> bool:
    if not crossing.before:
        return False
    before = crossing.before
    skipping = Crossing(Span(before.start, crossing.across.end), crossing.earlier, crossing.after)
    return not any(each.began_again or each.falls_short for each in counters.of_role(skipping, role))


def _never_saved(save: Save) -> Part:
    content = save.content
    if "optimizer" in save.holds:
        is_plain = save.settings(roles.OPTIMIZER, "momentum") and not any(
            save.settings(roles.OPTIMIZER, "momentum|alpha")
        )
        return absent("It is SGD with no momentum, which has no state.") if is_plain else _UNSAVED
    named = [word for name, word in content.words.items() if _NAMES_AN_OPTIMIZER.search(name)]
    has_betas = any(re.search(r"beta_?2$|betas/1$", name) for name in content.numbers)
    if any(map(_HAS_STATE.search, named)):
        sign = "its settings name one that has state"
    elif not named and (has_betas or save.format == "huggingface"):
        sign = "its settings are those of Adam" if has_betas else "the Trainer has one"
    elif not named and "scheduler" in save.holds:
        sign = "it holds the scheduler of one"
    else:
        return _UNSAVED
    return lost("optimizer_state_lost", f"{save.name} holds no optimizer, although {sign}.")


_UNSAVED = unknown("No checkpoint holds an optimizer's tensors: kill so that steps are redone.")
