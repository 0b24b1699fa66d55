"""From what some paths hold to a report. Pure."""

from dataclasses import replace

from chaosmltrain.activity.results import INCONCLUSIVE, PASS, Result, Verdict, from_json
from chaosmltrain.evidence.results import Continuity, Costs, Listed
from chaosmltrain.review import extracts
from chaosmltrain.review.inspection.finding import Inspection
from chaosmltrain.review.journal import Json
from chaosmltrain.review.report import UNREADABLE, Check, Report
from chaosmltrain.review.verdict import leading


def report_of(found: Inspection) -> Report:
    results = [log["continuity"] for log in found.logs] + [folder["latest"] for folder in found.checkpoints]
    verdicts = [from_json(Verdict, result) for result in results]
    problems = [verdict for verdict in verdicts if verdict.status != PASS]
    if found.unreadable:
        verdict = Verdict(INCONCLUSIVE, found.unreadable[0]["reason"])
        problems += [Verdict(INCONCLUSIVE, each["reason"]) for each in found.unreadable]
    else:
        verdict = leading(problems) if problems else verdicts[0]
    # The chart is of the log that decides, or else of the one with the most restarts.
    logs = sorted(
        found.logs,
        key=lambda log: (log["continuity"]["reason"] != verdict.reason, -log["summary"]["attempts"]),
    )
    title = ", ".join(found.paths)
    joined = [len(log["paths"]) for log in logs if len(log["paths"]) > 1]
    judged = from_json(Continuity, logs[0]["continuity"] if logs else None)
    report = Report(
        title,
        title,
        **vars(verdict),
        problems=tuple(problems),
        notes=tuple(f"{n} paths were read as one log. Inspect separate runs one at a time." for n in joined),
        checks=(
            *(check for log in logs for check in _log_checks(log)),
            *(_check(folder["path"], "checkpoints", folder["latest"]) for folder in found.checkpoints),
        ),
        figures=extracts.figures(from_json(Costs, logs[0]["recovery"])) if logs else (),
        training=extracts.training(judged.curve, judged.restarts),
        checkpoints=extracts.checkpoints(from_json(Listed, c) for f in found.checkpoints for c in f["all"]),
    )
    return replace(report, status=UNREADABLE) if found.unreadable else report


def _check(name: str, phase: str, result: Result, judged: Continuity | None = None) -> Check:
    shown, parts = extracts.measurements(result), extracts.inner_checks(judged)
    return Check(name, result["status"], result["reason"], phase, result.get("hint"), None, shown, parts)


def _log_checks(log: Json) -> list[Check]:
    return [
        _check(", ".join(log["paths"]), "logs", log["summary"]),
        _check("continuity", "logs", log["continuity"], from_json(Continuity, log["continuity"])),
    ]
