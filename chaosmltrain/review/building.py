"""From a journal to its report. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from chaosmltrain.activity.results import PASS, from_json, mapping, number
from chaosmltrain.evidence import results
from chaosmltrain.review import extracts, wording
from chaosmltrain.review.faults import fault_records, faults_of
from chaosmltrain.review.journal import Journal, Record, is_dry, moment, text
from chaosmltrain.review.report import NOT_RUN, Change, Check, Report
from chaosmltrain.review.table import parts_of
from chaosmltrain.review.verdict import judge, judge_record, problems


def build_report(source: str, journal: Journal) -> Report:
    verdict = judge(journal)
    # What the baseline saw is not the picture of a run that went on to a fault.
    struck = any(record.is_ours for record in fault_records(journal))
    recoveries = [each for each in journal.results(results.Recovery) if each.faults or not struck]
    costs = recoveries[-1] if recoveries else from_json(results.Costs, journal.summary.get("costs"))
    judgements = [each for each in journal.results(results.Continuity) if each.faults or not struck]
    judged = next((each for each in reversed(judgements) if each.curve), None)
    curve = judged.curve if judged else from_json(results.ThinnedCurve, journal.summary.get("curve"))
    return Report(
        source,
        text(journal.experiment.get("title")) or source,
        **vars(verdict),
        parts=parts_of(journal),
        problems=tuple(problems(journal)),
        notes=tuple(_notes(journal)),
        started=moment(journal.raw.get("start")),
        seconds=number(journal.raw.get("duration")),
        checks=tuple(_checks(journal)),
        faults=() if is_dry(journal.experiment) else tuple(faults_of(journal)),
        changes=tuple(_changes(journal)),
        figures=extracts.figures(costs),
        pace=extracts.pace(costs),
        carried_on=struck and costs.restart_count == costs.lost_steps == 0,
        training=extracts.training(curve, judged.restarts if judged else None),
        compared=extracts.compared(judgements),
        checkpoints=extracts.checkpoints(_checkpoints_seen(journal), journal.summary.get("faults", [])),
        timings=extracts.timings(journal.results(results.LatestCheckpoint), costs),
    )


def _checkpoints_seen(journal: Journal) -> Iterator[results.Described]:
    for record in journal.in_order:
        if listed := record.read(results.CheckpointList):
            yield from listed.checkpoints
        elif newest := record.read(results.LatestCheckpoint):
            yield newest


def _notes(journal: Journal) -> Iterator[str]:
    faults = [] if journal.summary or is_dry(journal.experiment) else fault_records(journal)
    if any(not record.is_ours for record in faults):
        yield "Each action that ran without an error counts as a fault: the journal cannot show what it hit."
    elif faults and not any(record.read(results.Undone) for record in journal.during("rollback")):
        yield "With neither the control nor an `undo_faults` rollback, the journal does not show the undo."
    declared = journal.experiment.get("rollbacks")
    if declared and journal.during("method") and not journal.during("rollback"):
        yield "The runner did not play the rollbacks."


def _checks(journal: Journal) -> Iterator[Check]:
    for phase in ("before", "method", "during", "after", "rollback"):
        records = journal.during(phase)
        checks = [_check(record, journal) for record in records]
        yield from _merged(checks) if phase == "during" else checks
        if records and phase in ("before", "after"):
            for probe in journal.hypothesis[len(records) :]:
                name = text(probe.get("name") or probe.get("ref"))
                yield Check(name, NOT_RUN, "The hypothesis stops at its first miss.", phase)


def _check(record: Record, journal: Journal) -> Check:
    if is_dry(journal.experiment):
        return Check(record.name, NOT_RUN, text(record.output.get("reason")) or "Dry run.", record.phase)
    verdict = judge_record(record, journal)
    limits = extracts.measurements(mapping(mapping(record.raw.get("budget")).get("limits")))
    return Check(
        record.name,
        verdict.status,
        verdict.reason,
        record.phase,
        verdict.hint,
        number(record.raw.get("duration")),
        extracts.measurements(record.output) + tuple((f"budget: {name}", value) for name, value in limits),
        extracts.inner_checks(record.read(results.Continuity) or record.read(results.Audit)),
    )


def _merged(checks: list[Check]) -> Iterator[Check]:
    """A continuous probe runs many times. Its first miss, or else its last run, stands for them all."""
    by_name: dict[str, list[Check]] = {}
    for check in checks:
        by_name.setdefault(check.name, []).append(check)
    for runs in by_name.values():
        misses = [run for run in runs if run.status not in (PASS, NOT_RUN)]
        shown = min(misses, key=lambda run: run.status != "fail") if misses else runs[-1]
        tally = (("runs", wording.amount(len(runs))), ("misses", wording.amount(len(misses))))
        yield replace(shown, evidence=tally + shown.evidence)


def _changes(journal: Journal) -> Iterator[Change]:
    for change in journal.summary.get("changes", []):
        detail = text(change.get("error")) or text(change.get("note")) or None
        yield Change(text(change.get("description")), change.get("undone") is True, detail)
    for done in () if journal.summary else journal.results(results.Undone):
        yield from (Change(description, True) for description in done.undone)
