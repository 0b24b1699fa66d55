"""From a checkpoint's files to the names of all that it holds."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest

from chaosmltrain.saves import names
from chaosmltrain.saves.formats import dcp_values, deepspeed_values, files, orbax_values, tensorflow_values
from chaosmltrain.saves.formats.sources import Files, Source, lasting, prefixes
from chaosmltrain.saves.reading import Reader
from chaosmltrain.storage.base import Entry

# The formats that take several files. Each finds its own among a checkpoint's, by their relative paths.
_BUNDLES: tuple[Callable[[Reader, Files], Iterator[Source]], ...] = (
    orbax_values.sources,
    dcp_values.sources,
    tensorflow_values.sources,
)


def sources(reader: Reader, found: Files) -> list[Source]:
    """Files of one kind take turns with the others, so that a budget that runs out leaves some of each."""
    bundles = [source for find in _BUNDLES for source in find(reader, found)]
    taken = {entry.path for source in bundles for entry in source.files}
    kinds = defaultdict(list)
    own, prefix = lasting(found), prefixes(found) if len(found) > 1 else {}
    for name in sorted(found, key=lambda name: zlib.crc32(own[name].encode(errors="replace"))):
        entry = found[name]
        if entry.path not in taken and (len(found) == 1 or files.may_hold_values(entry)):
            kinds[names.shape(name)].append(_source(reader, entry, prefix.get(name, "")))
    return bundles + [source for turn in zip_longest(*kinds.values()) for source in turn if source]


def _source(reader: Reader, entry: Entry, prefix: str) -> Source:
    leaves = partial(files.leaves, reader, entry)
    if states := deepspeed_values.STATES.fullmatch(entry.name):
        return Source("", (entry,), lambda: deepspeed_values.renamed(states[1], leaves()))
    return Source(prefix, (entry,), leaves)
