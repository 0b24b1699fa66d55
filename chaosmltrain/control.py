"""The control: undo on every exit, an honest exit code, and a summary in the journal.

    "controls": [{"name": "mltrain", "provider": {"type": "python", "module": "chaosmltrain.control"}}]

The runner hides a hook's exceptions and may fire a hook twice, so each is idempotent and fails closed.
"""

import logging
import threading
from contextlib import suppress
from typing import Any

import click
from chaoslib import merge_vars
from chaoslib.exceptions import InterruptExecution, InvalidActivity

from chaosmltrain import __version__
from chaosmltrain.activity.access import Access, Configuration, Secrets
from chaosmltrain.activity.messages import Problem, logger
from chaosmltrain.activity.redaction import Redactor
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, to_json
from chaosmltrain.activity.secrets import known, values_of
from chaosmltrain.activity.signals import (
    forget_interruption,
    interruptible,
    on_main_thread,
    shielded,
    unwind_on_signals,
)
from chaosmltrain.drills.model import STRICT_VARIABLES
from chaosmltrain.evidence.parts import CAUSES
from chaosmltrain.evidence.results import Continuity, Costs, FaultAware, LastLook
from chaosmltrain.review.journal import SUMMARY_KEY, SUMMARY_VERSION, Record, is_dry, parse
from chaosmltrain.review.verdict import judge
from chaosmltrain.runs import current
from chaosmltrain.runs.ledger import ledger_root
from chaosmltrain.runs.run import Run


class _Experiment:
    def __init__(self, run: Run) -> None:
        self.run = run
        forget_interruption()
        self.restore_signals = unwind_on_signals()
        self.for_the_summary: dict[str, Any] = {}


_current: _Experiment | None = None


def validate_control(control: dict[str, Any]) -> None:
    """Refuse settings with which the runner would silently skip the hooks."""
    if control["provider"].get("arguments"):
        raise InvalidActivity("The chaosmltrain control takes no `arguments`; use the configuration.")
    if control.get("scope") == "before" or control.get("automatic") is False:
        raise InvalidActivity("The chaosmltrain control needs all its hooks: remove `scope` and `automatic`.")


def configure_control(experiment: dict[str, Any], configuration: Configuration = None) -> None:
    """Begin the run."""
    global _current
    if _current is None:
        _current = _Experiment(Run(ledger_root(Access(configuration)), scoped=True, dry=is_dry(experiment)))
        current.enter(_current.run)


def before_experiment_control(
    context: dict[str, Any], configuration: Configuration = None, secrets: Secrets = None
) -> None:
    """Refuse a variable that the runner would drop, and chaosk8s activities aimed at another cluster."""
    command = click.get_current_context(silent=True)
    if command and STRICT_VARIABLES in (context.get("tags") or ()):
        given, _ = merge_vars(command.params.get("var"), command.params.get("var_file"))
        if dropped := ", ".join(name for name in given if name not in (configuration or ())):
            raise InterruptExecution(f"This file has no variable {dropped}: give it to `new --var` instead.")
    if "chaosk8s." in str(context):
        from chaosmltrain.k8s.client.endpoints import require_one_cluster

        try:
            require_one_cluster(context, configuration, secrets)
        except Problem as problem:
            raise InterruptExecution(str(problem)) from None


def after_activity_control(context: dict[str, Any], state: dict[str, Any] | None = None) -> None:
    """Let the tolerance that comes next journal its budget beside this activity."""
    if _current and state:
        _current.run.last_activity[threading.get_ident()] = state


def after_hypothesis_control(context: dict[str, Any], state: dict[str, Any] | None = None) -> None:
    """Take a last look at the job. Keep the curve and the costs, if no probe has them for the report."""
    if not (_current and state and _current.run.faults and on_main_thread()):
        return
    from chaosmltrain.training import hindsight

    run, kept = _current.run, _current.for_the_summary
    records = [Record("after", raw) for raw in state["probes"]]
    judged = [found for record in records if (found := record.read(Continuity))]
    if state.get("steady_state_met") and _is_meant_to_run(run, records):
        kept["last_look"] = to_json(LastLook(INCONCLUSIVE, "The last look at the training was cut short."))
        with suppress(Problem), interruptible(within_run=True):
            with_saving = not any(each.status == PASS for each in judged)
            kept["last_look"] = to_json(hindsight.last_look(run, with_saving))
    has_curve = any(each.curve for each in judged)
    if not (has_curve and any(record.read(Costs) for record in records)):
        kept.update(hindsight.picture(run, with_curve=not has_curve))


def _is_meant_to_run(run: Run, records: list[Record]) -> bool:
    """Not if the experiment has ended the job itself, or its tolerances accept that the job is down."""
    # Contents that could not be compared say nothing of whether the job runs.
    records = [each for each in records if each.provider.get("func") != "state_continuity"]
    told = [found for record in records if (found := record.read(FaultAware)) and found.status != PASS]
    is_down = any(found.cause in (None, "unsafe_save", *CAUSES["progress"]) for found in told)
    return not (is_down or any(training.change.undone for training in run.trainings.values()))


def after_experiment_control(context: dict[str, Any], state: dict[str, Any], secrets: Secrets = None) -> None:
    """Undo what is left, write the summary, and make the exit code agree with it."""
    if SUMMARY_KEY in state:
        return
    runner = {"status": state["status"], "deviated": state["deviated"]}
    if state["status"] == "completed":
        state["status"] = "failed"  # Until the verdict says otherwise.
    try:
        with shielded():
            _conclude(state, runner, known(values_of(secrets)))
    except (KeyboardInterrupt, SystemExit):
        # The run is over and undone. Letting the signal through would only lose the journal.
        pass
    except Exception:
        logger.exception("The run could not be judged")


def _conclude(journal: dict[str, Any], runner: dict[str, Any], redactor: Redactor) -> None:
    if _current is None:
        raise RuntimeError("the control was not configured")
    run = _current.run
    run.close()
    summary = {"version": SUMMARY_VERSION, "release": __version__, "runner": runner, **run.ledger.content()}
    journal[SUMMARY_KEY] = summary
    summary.update(_current.for_the_summary)
    if run.logs.all():
        from chaosmltrain.training import hindsight

        summary["faults"] = to_json(hindsight.faults(run))
    # Only now are the secrets from variables and vaults known. A later review could not recognise them.
    redactor.hide_in_messages(journal)
    verdict = judge(parse(journal))
    summary.update(status=verdict.status, reason=verdict.reason, cause=verdict.cause)
    if verdict.status == PASS:
        journal["status"] = runner["status"]
    level = {PASS: logging.INFO, FAIL: logging.ERROR}.get(verdict.status, logging.WARNING)
    cause = f" ({verdict.cause})" if verdict.cause else ""
    logger.log(level, "Verdict: %s%s. %s", verdict.status.upper(), cause, verdict.reason)


def cleanup_control() -> None:
    """End the run. This is the only hook that fires after a tolerance has crashed the runner."""
    global _current
    if _current:
        ending, _current = _current, None
        try:
            current.leave(ending.run)
        finally:
            ending.restore_signals()
