"""Does a moment with no complete checkpoint prove that the trainer saves unsafely?"""

import os
from collections import Counter
from contextlib import suppress
from pathlib import PurePath

import psutil

from chaosmltrain.activity.messages import Missing
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch, is_one_save
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.storage import open_store


def was_given_up(whole: Checkpoint, save: Checkpoint, watch: CheckpointWatch) -> bool:
    """`whole` was the last complete one. It may live on under a name that we do not take for a checkpoint."""
    if _may_be_a_bucket(watch.path) or is_one_save(watch.path, whole):
        return False
    store, files = open_store(watch.path, watch.access), []
    with suppress(Missing):
        # What is put aside from the watched path itself lies beside it.
        files = store.walk(watch.path.rpartition("/")[0] if whole.path == watch.path else watch.path)
    written = {each.path for each in (*whole.files, *save.files)}
    sizes = Counter(each.size for each in files if each.path not in written or each in whole.files)
    return not Counter(each.size for each in whole.files) <= sizes


def _may_be_a_bucket(path: str) -> bool:
    """There the old object lasts until the new one is whole, whatever a mount shows meanwhile."""
    if "://" in path:
        return not path.startswith("pvc://")
    real = PurePath(os.path.realpath(path))
    mounts = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    return bool(mounts) and max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype.startswith("fuse")
