"""Which faults a journal shows, with or without the control's summary. Pure."""

from dataclasses import dataclass

from chaosmltrain.activity.results import INCONCLUSIVE, PASS
from chaosmltrain.review.journal import Journal, Json, Record, mapping, mappings, number, text
from chaosmltrain.review.outcomes import outcome


@dataclass(frozen=True)
class SeenFault:
    action: str
    reason: str
    landed: bool
    # Is there a sign that it touched the system under test, or did the experiment waive that?
    confirmed: bool
    struck_at: float | None = None
    landed_at: float | None = None
    released_at: float | None = None
    # The last step logged when it struck.
    step: float | None = None


def faults_of(journal: Journal) -> list[SeenFault]:
    if journal.summary:
        return [_from_ledger(fault) for fault in journal.summary["faults"]]
    return [
        SeenFault(
            text(record.provider.get("func")) if record.is_ours else record.name,
            outcome(record).reason,
            landed=True,
            confirmed=_is_confirmed(record, journal) if record.is_ours else _was_noticed(journal),
            struck_at=record.start,
            landed_at=record.end,
        )
        for record in fault_records(journal)
    ]


def fault_records(journal: Journal) -> list[Record]:
    """Our faults. With none of them and no control, each action of another tool that succeeded is one."""
    ours = [record for record in journal.records if record.is_action and "fault" in record.result]
    if ours or journal.summary:
        return ours
    actions = [record for record in journal.during("method") if record.is_action and not record.is_ours]
    return [record for record in actions if outcome(record).status == PASS]


def _from_ledger(fault: Json) -> SeenFault:
    marks = [mapping(mapping(places).get("struck")) for places in mapping(fault.get("logs")).values()]
    return SeenFault(
        text(fault.get("action")),
        text(fault.get("reason")),
        fault.get("state") == "landed",
        any(fault.get(key) is True for key in ("hit", "allow_unconfirmed", "confirmed_by_log")),
        **{key: number(fault.get(key)) for key in ("struck_at", "landed_at", "released_at")},
        step=number(marks[0].get("step")) if marks else None,
    )


def _is_confirmed(fault: Record, journal: Journal) -> bool:
    waived = str(mapping(fault.provider.get("arguments")).get("allow_unconfirmed")).lower()
    if fault.result.get("hit") is True or waived in ("true", "yes", "1"):
        return True
    # A training probe that knows of the fault is inconclusive until the fault is confirmed.
    return any(
        record.module == "chaosmltrain.training.probes"
        and (number(record.result.get("faults")) or 0) >= (number(fault.result["fault"]) or 1)
        and record.result.get("status") != INCONCLUSIVE
        for record in journal.records
    )


def _was_noticed(journal: Journal) -> bool:
    """Our probes do not wait for an unmarked fault, so their pass counts only if they saw a new restart."""
    later = [record for record in journal.during("method", "during", "after") if "faults" in record.result]
    before = {record.name: _restarts(record) for record in journal.during("before")}
    return not later or any(
        _restarts(record) > before[record.name] for record in later if record.name in before
    )


def _restarts(record: Record) -> float:
    return number(record.result.get("restart_count")) or len(mappings(record.result.get("restarts")))
