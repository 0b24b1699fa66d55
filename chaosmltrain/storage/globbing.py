"""Shell patterns over any store, by listing no more than the pattern can match."""

import re
from fnmatch import fnmatchcase

from chaosmltrain.activity.messages import Missing
from chaosmltrain.storage.base import Entry, Store

_WILDCARD = re.compile(r"[*?\[]")


def glob_by_listing(store: Store, pattern: str) -> list[Entry]:
    """`*` stays within a folder, and `**` spans any number of them."""
    wildcard = _WILDCARD.search(pattern)
    if wildcard is None:
        return [entry] if (entry := store.stat(pattern)) else []
    cut = pattern.rfind("/", 0, wildcard.start())
    return _expand(store, pattern[:cut], pattern[cut + 1 :].rstrip("/").split("/"))


def _expand(store: Store, folder: str, parts: list[str]) -> list[Entry]:
    try:
        if "**" in parts:
            below = store.walk(folder)
            return [entry for entry in below if _matches(entry.path[len(folder) + 1 :].split("/"), parts)]
        matched = [entry for entry in store.children(folder) if fnmatchcase(entry.name, parts[0])]
    except Missing:
        return []
    if len(parts) == 1:
        return matched
    return [found for entry in matched if entry.is_dir for found in _expand(store, entry.path, parts[1:])]


def _matches(names: list[str], parts: list[str]) -> bool:
    consumed = {0}
    for part in parts:
        if part == "**":
            consumed = set(range(min(consumed, default=len(names) + 1), len(names) + 1))
        else:
            consumed = {at + 1 for at in consumed if at < len(names) and fnmatchcase(names[at], part)}
    return len(names) in consumed
