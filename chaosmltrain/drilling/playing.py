"""Have the real runner play a standard experiment, and keep the experiment and its journal."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from chaoslib.experiment import ensure_experiment_is_valid, run_experiment
from chaoslib.types import Dry

from chaosmltrain.activity.results import to_json
from chaosmltrain.activity.secrets import known
from chaosmltrain.drilling.tally import Played, Tally
from chaosmltrain.drills.model import Experiment, Target, build
from chaosmltrain.drills.templates import filled
from chaosmltrain.drills.writing import as_text
from chaosmltrain.review.journal import Journal, Json, parse
from chaosmltrain.review.loading import load_report


def experiment_for(target: Target, scenario: str, variables: Mapping[str, Any]) -> Experiment:
    """With those of the variables that the scenario has."""
    standard = build(target, target.scenarios[scenario])
    return filled(
        standard, {name: variables[name] for name in standard["configuration"] if name in variables}
    )


def play(name: str, experiment: Experiment, tally: Tally) -> Played:
    """A scenario that is played again replaces its earlier result."""
    path, journal_path = tally.folder / f"{name}.json", tally.folder / f"{name}.journal.json"
    path.write_text(as_text(experiment, path.suffix), encoding="utf-8")
    journal = known().clean(_run(experiment))
    journal_path.write_text(json.dumps(journal, indent=2), encoding="utf-8")
    played = tally.played[name] = Played(path, parse(journal), load_report(journal_path))
    _pass_on_interruption(played.journal)
    return played


def rehearse(experiment: Experiment) -> Journal:
    """Each fault returns its plan, and changes nothing."""
    journal = parse(_run({**experiment, "dry": Dry.PROBES}))
    _pass_on_interruption(journal)
    return journal


def _run(experiment: Experiment) -> Json:
    ensure_experiment_is_valid(experiment)
    journal: Json = to_json(run_experiment(deepcopy(experiment), settings={"runtime": experiment["runtime"]}))
    return journal


def _pass_on_interruption(journal: Journal) -> None:
    """The runner takes a signal for the end of one experiment."""
    if journal.ending.get("status") == "interrupted" or any(each.was_interrupted for each in journal.records):
        raise KeyboardInterrupt


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Instead of the console, where the runner's lines would bury the answer."""
    logger, file = logging.getLogger("chaostoolkit"), logging.FileHandler(path, encoding="utf-8", delay=True)
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    file.setLevel(logging.INFO)
    before = logger.handlers
    logger.handlers = [file, *(each for each in before if isinstance(each, logging.FileHandler))]
    try:
        yield
    finally:
        logger.handlers = before
        file.close()
