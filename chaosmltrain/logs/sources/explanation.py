"""Say why a log has no point."""

import difflib
import time

from chaosmltrain.activity.errors import Missing, Problem
from chaosmltrain.logs import names
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.sources.follow import LogFile

# A log that has been quiet for this long will not gain a metric.
_AT_REST_SECONDS = 3600
_TYPO_LIKENESS = 0.85
_NAMES_SHOWN = 30
_NAME_CHARACTERS = 60


def explain(source: LogQuery, files: list[LogFile]) -> Problem:
    """`Missing` if waiting could help."""
    log, metric = source.key, source.metric
    if not files:
        return Missing(f"`log` {log} holds no log file.")
    if not any(file.entry.size for file in files):
        return Missing(f"`log` {log} is empty.")
    all_rows = [file_rows for file in files for file_rows in file.all_rows]
    found = sorted({name for file_rows in all_rows for name in file_rows.names if name.isprintable()})
    # Losses first, so that they survive the cut.
    found.sort(key=lambda name: "loss" not in names.words(name))
    shown = [name[:_NAME_CHARACTERS] for name in found[:_NAMES_SHOWN]]
    listed = ", ".join(sorted(shown)) + (", ..." if len(found) > _NAMES_SHOWN else "")
    spellings = [names.canonical(name) for name in found]
    if metric and found and names.canonical(metric) not in spellings:
        typo = difflib.get_close_matches(names.canonical(metric), spellings, 1, _TYPO_LIKENESS)
        at_rest = all(0 < file.entry.modified < time.time() - _AT_REST_SECONDS for file in files)
        kind = Problem if at_rest or (typo and _adds_no_word(metric, typo[0])) else Missing
        return kind(f"`metric` {metric!r} is not in {log}, which has: {listed}.")
    if flaw := next((file_rows.flaw for file_rows in all_rows if file_rows.flaw), None):
        return Missing(f"`log` has no point: {flaw}.")
    if source.pattern:
        return Missing(f"No line of {log} matches `pattern` with a number in its groups.")
    has = f" It has: {listed}." if found else ""
    return Missing(f"`log` {log} holds no step with a training loss; set `metric` or `pattern`.{has}")


def _adds_no_word(metric: str, similar: str) -> bool:
    """`val_contrastive_loss` is no typo for `contrastive_loss`, and may be yet to come."""
    return len(names.words(metric)) <= len(names.words(similar))
