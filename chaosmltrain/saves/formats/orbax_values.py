"""The arrays of an Orbax checkpoint, through TensorStore."""

from collections.abc import Iterator

from chaosmltrain.saves.formats.sources import Files, Source
from chaosmltrain.saves.reading import Reader


def sources(reader: Reader, found: Files) -> Iterator[Source]:
    return iter(())
