"""A folder that is listed only when, and as far as, someone asks."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain, islice

from chaosmltrain.saves.reading import Incomplete, Reader
from chaosmltrain.storage.base import Browsable, Entry, limited

# What operating systems, editors and notebooks leave behind.
_LITTER = re.compile(r"(^|/)(\._(?!SUCCESS)|\.DS_Store|\.nfs[0-9a-f]|\.ipynb_checkpoints|\.fuse_hidden)")
_PAGE = 1000
_ALL_BUT_LATER_SHARDS = ("**[!0-9]", "**.data-00000-of-*", "**/")


class Folder:
    def __init__(self, reader: Reader, path: str, members: Iterable[Entry] | None = None) -> None:
        """With `members`, it stands for only these of the files in `path`."""
        self.reader, self.path = reader, path.rstrip("/") or "/"
        self.name = self.path.rpartition("/")[2]
        self.is_remote = "://" in path
        # The saves before this one in its series, nearest first.
        self.earlier: Callable[[], list[Folder]] = list
        # Whether `children` leaves out all but the first shard of each TensorFlow checkpoint.
        self.is_thinned = False
        self._members = members

    @cached_property
    def children(self) -> dict[str, Entry]:
        listed = self._list() if self._members is None else self._members
        return {entry.name: entry for entry in listed if not _LITTER.match(entry.name)}

    @cached_property
    def files(self) -> dict[str, Entry]:
        """Every file below, by its relative path."""
        if not any(entry.is_dir for entry in self.children.values()) and not self.is_thinned:
            return self.children
        below = {entry.path[len(self.path) + 1 :]: entry for entry in self.reader.store.walk(self.path)}
        return {name: entry for name, entry in below.items() if not _LITTER.search(name)}

    def has(self, pattern: str) -> bool:
        """Whether the whole name of a child matches."""
        return any(map(re.compile(pattern).fullmatch, self.children))

    def matching(self, pattern: str) -> dict[str, Entry]:
        matches = re.compile(pattern).fullmatch
        return {name: entry for name, entry in self.files.items() if matches(name)}

    def require(self, name: str, passed_over: bool = False) -> Entry:
        if name not in self.files:
            raise Incomplete(f"it lacks {name}", passed_over)
        return self.files[name]

    def starting_with(self, prefix: str) -> list[Entry]:
        store = self.reader.store
        if isinstance(store, Browsable):
            return limited(store.browse(self.path, prefix), self.path)
        return [entry for name, entry in self.children.items() if name.startswith(prefix)]

    def _list(self) -> list[Entry]:
        """TensorFlow keeps every shard of every checkpoint in one folder, which is too long to list whole."""
        store = self.reader.store
        if not isinstance(store, Browsable):
            return store.children(self.path)
        listing = store.browse(self.path)
        entries = list(islice(listing, _PAGE))
        if sum(".data-" in entry.name for entry in entries) > _PAGE * 0.75:
            self.is_thinned = True
            entries = []
            listing = chain(*(store.browse(self.path, match=glob) for glob in _ALL_BUT_LATER_SHARDS))
        return sorted(limited(chain(entries, listing), self.path), key=lambda entry: entry.path)
