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
        parsed = names.parse(entry.name)
        name = parsed.final.lower()
        is_named_so = (parsed.step is not None or _LIKELY.search(name)) and not _UNLIKELY.search(name)
        is_readable = not (entry.is_dir or entry.cold or is_alias(entry, folder))
        if is_named_so and is_readable and re.search(f"{boosted.SUFFIX}$", name):
            series[parsed.series].append(entry)
    found = []
    for key in sorted(series, key=lambda key: (not _LIKELY.search(key), -len(series[key])))[:_MOST_SERIES]:
        if kind := _format_of(folder, max(series[key], key=lambda entry: entry.size)):
            found += [Candidate(e.name, names.parse(e.name), "files", (e,), kind) for e in series[key]]
    return found


def _format_of(folder: Folder, entry: Entry) -> str | None:
    with suppress(Incomplete, OverLimit), folder.reader.open(entry) as file:
        return boosted.format_of(file)
    return None
