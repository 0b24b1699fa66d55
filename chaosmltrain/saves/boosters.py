"""Boosted models among a folder's JSON and text files, which only their content tells from logs."""

import re
from collections import defaultdict
from contextlib import suppress

from chaosmltrain.saves import names
from chaosmltrain.saves.candidates import Candidate, is_alias
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats import boosted
from chaosmltrain.saves.reading import Incomplete, OverLimit
from chaosmltrain.storage.base import Entry

_LIKELY = re.compile(r"model|boost|xgb|lgb|lightgbm|ckpt|checkpoint|snapshot")
_UNLIKELY = re.compile(r"(?<![a-z])(log|logs|config|metrics|tokenizer|index|stdout|stderr)(?![a-z])")
# Each costs a request.
_MOST_SERIES = 4


def boosters_in(folder: Folder) -> list[Candidate]:
    """The longest file of a series speaks for it, so that one that is still empty counts as torn."""
    series = defaultdict(list)
    for entry in folder.children.values():
        if is_named_like_a_booster(entry.name) and not (
            entry.is_dir or entry.cold or is_alias(entry, folder)
        ):
            series[names.parse(entry.name).series].append(entry)
    found = []
    for key in sorted(series, key=lambda key: (not _LIKELY.search(key), -len(series[key])))[:_MOST_SERIES]:
        if kind := _format_of(folder, max(series[key], key=lambda entry: entry.size)):
            found += [Candidate(e.name, names.parse(e.name), "files", (e,), kind) for e in series[key]]
    return found


def is_named_like_a_booster(name: str) -> bool:
    parsed = names.parse(name)
    final = parsed.final.lower()
    is_likely = (parsed.step is not None or _LIKELY.search(final)) and not _UNLIKELY.search(final)
    return bool(is_likely and re.search(f"{boosted.SUFFIX}$", final))


def _format_of(folder: Folder, entry: Entry) -> str | None:
    with suppress(Incomplete, OverLimit), folder.reader.open(entry) as file:
        return boosted.format_of(file)
    return None
