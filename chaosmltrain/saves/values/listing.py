"""From a checkpoint's files to the names of all that it holds."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest

from chaosmltrain.saves import names
from chaosmltrain.saves.formats import files, orbax_values
from chaosmltrain.saves.formats.sources import Files, Source, lasting, prefix_of
from chaosmltrain.saves.reading import Reader

# The formats that take several files. Each finds its own among a checkpoint's, by their relative paths.
_BUNDLES: tuple[Callable[[Reader, Files], Iterator[Source]], ...] = (orbax_values.sources,)


def sources(reader: Reader, found: Files) -> list[Source]:
    """Files of one kind take turns with the others, so that a budget that runs out leaves some of each."""
    bundles = [source for find in _BUNDLES for source in find(reader, found)]
    taken = {entry.path for source in bundles for entry in source.files}
    kinds = defaultdict(list)
    for name in sorted(found, key=lambda name: zlib.crc32(lasting(name).encode(errors="replace"))):
        entry = found[name]
        if entry.path not in taken and (len(found) == 1 or files.may_hold_values(entry)):
            prefix = prefix_of(name) if len(found) > 1 else ""
            kinds[names.shape(name)].append(Source(prefix, (entry,), partial(files.leaves, reader, entry)))
    return bundles + [source for turn in zip_longest(*kinds.values()) for source in turn if source]
