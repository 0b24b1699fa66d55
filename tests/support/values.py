"""Read the values of a checkpoint. tests/checkpoint/values/make_samples.py fills its tensors with `GRID`."""

from pathlib import Path

import numpy as np

from chaosmltrain.activity.access import Access
from chaosmltrain.saves.catalog import survey
from chaosmltrain.saves.model import Checkpoint, Layout
from chaosmltrain.saves.reading import Reader
from chaosmltrain.saves.values.fingerprint import take
from chaosmltrain.saves.values.listing import sources
from chaosmltrain.storage import open_store
from chaosmltrain.storage.local import LocalStore

SAMPLES = Path(__file__).parent.parent / "checkpoint" / "samples" / "values"
GRID = np.arange(60, dtype="float32").reshape(5, 4, 3)


def fingerprint(path):
    """Of the newest complete checkpoint there."""
    path = str(path) if "://" in str(path) else str(Path(path).absolute())
    return take(survey(path, Access(), Layout()).newest, open_store(path, Access()))


def fingerprint_anyway(path):
    """Of a file or a folder, complete or not."""
    path, store = str(Path(path).absolute()), LocalStore()
    files = store.walk(path) if Path(path).is_dir() else [store.stat(path)]
    return take(Checkpoint("", path, "", 0, tuple(files)), store)


def leaves(folder):
    store = LocalStore()
    found = sources(Reader(store), {entry.name: entry for entry in store.walk(str(folder))})
    return {name: leaf for source in found for name, leaf in source.named_leaves()}


def values(found):
    """The tensors of a fingerprint that were read whole, as nested lists."""
    return {name: each.values.reshape(each.shape).tolist() for name, each in found.samples.items()}
