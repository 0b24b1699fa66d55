"""A Chaos Toolkit journal as typed data, from either generation of the runner. Pure."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, TypeVar

from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.results import fits, from_json, mapping
from chaosmltrain.evidence.results import type_returned_by

SUMMARY_KEY = "chaosmltrain"
# Adding a key keeps the version. It rises only when an older release would misjudge the summary.
SUMMARY_VERSION = 1

Json = dict[str, Any]
Phase = Literal["before", "method", "during", "after", "rollback"]
_Kind = TypeVar("_Kind")


def mappings(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def moment(value: Any) -> float | None:
    """Seconds since 1970. Old runners wrote UTC without saying so."""
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text(value))
        if 1970 < parsed.year < 9999:
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return None


def is_dry(experiment: Json) -> bool:
    """Skipping only the pauses still runs every activity."""
    dry = experiment.get("dry")
    return str(getattr(dry, "value", dry)).lower().endswith(("activities", "actions", "probes"))


@dataclass(frozen=True, eq=False)
class Record:
    """One run of one activity."""

    phase: Phase
    raw: Json

    @property
    def activity(self) -> Json:
        return mapping(self.raw.get("activity"))

    @property
    def provider(self) -> Json:
        return mapping(self.activity.get("provider"))

    @property
    def name(self) -> str:
        return text(self.activity.get("name")) or "unnamed"

    @property
    def module(self) -> str:
        return text(self.provider.get("module"))

    @property
    def is_ours(self) -> bool:
        return self.module.startswith("chaosmltrain.")

    @property
    def is_action(self) -> bool:
        return self.module.endswith(".actions") if self.is_ours else self.activity.get("type") == "action"

    @property
    def output(self) -> Json:
        """Other activities' outputs mean nothing to us."""
        return mapping(self.raw.get("output")) if self.is_ours else {}

    @cached_property
    def _result(self) -> object:
        return from_json(type_returned_by(self.module, text(self.provider.get("func"))), self.output)

    def read(self, kind: type[_Kind]) -> _Kind | None:
        """The result, if the function that ran gives one of that kind, and did."""
        return self._result if isinstance(self._result, kind) and fits(kind, self.output) else None

    @property
    def start(self) -> float | None:
        return moment(self.raw.get("start"))

    @property
    def end(self) -> float | None:
        return moment(self.raw.get("end"))

    @property
    def error(self) -> str:
        lines = self.raw.get("exception")
        last = str(lines[-1]) if isinstance(lines, list) and lines else "no reason was recorded"
        return last.replace("chaoslib.exceptions.ActivityFailed: ", "").strip()

    @property
    def was_interrupted(self) -> bool:
        """The old runner records SIGTERM as the activity's own failure, and carries on."""
        return "status" not in self.raw or self.error.startswith("chaoslib.exceptions.InterruptExecution")


@dataclass(frozen=True)
class Journal:
    raw: Json
    experiment: Json
    records: tuple[Record, ...]
    # What the control wrote; empty without it.
    summary: Json

    def during(self, *phases: Phase) -> list[Record]:
        return [record for record in self.records if record.phase in phases]

    @property
    def in_order(self) -> list[Record]:
        return sorted(self.records, key=lambda record: record.start or 0)

    def results(self, kind: type[_Kind]) -> list[_Kind]:
        return [found for record in self.in_order if (found := record.read(kind))]

    @property
    def ending(self) -> Json:
        """The runner's own `status` and `deviated`. The control overwrites them unless the run passed."""
        overwritten = self.summary and self.summary.get("status") != "pass"
        return mapping(self.summary.get("runner")) if overwritten else self.raw

    @property
    def hypothesis(self) -> list[Json]:
        return mappings(mapping(self.experiment.get("steady-state-hypothesis")).get("probes"))


def parse(content: Any) -> Journal:
    """Raises `Problem`, with a reason that completes "This file ...", unless `content` is a whole journal."""
    if not isinstance(content, dict) or not {"experiment", "run", "steady_states"} & content.keys():
        if "method" in mapping(content):
            raise Problem("is an experiment, not a journal: give the journal that `chaos run` wrote for it.")
        raise Problem("is not a Chaos Toolkit journal.")
    states = _part(content, "steady_states", dict)
    groups: list[tuple[Phase, list[Any]]] = [
        ("before", _probes(states.get("before"))),
        ("method", _part(content, "run", list)),
        *(("during", _probes(state)) for state in _part({"during": [], **states}, "during", list)),
        ("after", _probes(states.get("after"))),
        ("rollback", _part(content, "rollbacks", list)),
    ]
    records = tuple(Record(phase, raw) for phase, raws in groups for raw in raws)
    for record in records:
        _part(record.raw, "activity", dict)
    return Journal(content, _part(content, "experiment", dict), records, _summary(content))


def _part(holder: Any, key: str, kind: type) -> Any:
    if not isinstance(mapping(holder).get(key), kind):
        raise Problem(f"is a damaged journal: `{key}` is missing or of the wrong type.")
    return holder[key]


def _probes(state: Any) -> list[Any]:
    return [] if state is None else _part(state, "probes", list)


def _summary(content: Json) -> Json:
    if SUMMARY_KEY not in content:
        return {}
    summary: Json = _part(content, SUMMARY_KEY, dict)
    if (version := _part(summary, "version", int)) > SUMMARY_VERSION:
        raise Problem(f"has a summary of version {version}, which needs a newer release of chaosmltrain.")
    for key in ("faults", "changes"):
        if len(mappings(_part(summary, key, list))) != len(summary[key]):
            raise Problem(f"is a damaged journal: an entry of `{key}` is of the wrong type.")
    return summary
