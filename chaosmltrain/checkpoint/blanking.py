"""Copies of a checkpoint's files with NaN for the optimizer's state, which a job that loads it shows."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chaosmltrain.activity.messages import Problem
from chaosmltrain.checkpoint import rewriting
from chaosmltrain.logs.history import Floats
from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Tensor, Unreadable, joined
from chaosmltrain.saves.formats.sources import Source
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.reading import MALFORMED, Incomplete, Reader
from chaosmltrain.saves.roles import OPTIMIZER, WEIGHTS, keys_of, role_of
from chaosmltrain.saves.values import slices
from chaosmltrain.saves.values.listing import sources
from chaosmltrain.saves.values.places import Span, Watched

# Weights that optimizers keep: in full precision, as they began, averaged, or the model's own.
_THEIR_WEIGHTS = re.compile(
    r"master|fp32|main_param|cached_param|param_groups|(?<![a-z])(slow|fast|shadow|ema|swa)(?![a-z])"
    r"|(^|/)(z|ax|[pxw]0|old_p|init_p\w*)(/|$)|/param$"
)
_SLOT = re.compile(r"exp_avg|moment|velocit|square|accum|trace|(?<![a-z])(m|v|mu|nu)(?![a-z])")
_COMPARED_ELEMENTS = 64
_NOT_REWRITTEN = "its format cannot be rewritten"


class _Found(NamedTuple):
    name: str
    tensor: Tensor
    source: Source


def blanked(checkpoint: Checkpoint, folder: Path) -> dict[str, Path]:
    """The copies, by the paths of their originals. A `Problem` is a clause, and leaves no copy behind."""
    if "://" in checkpoint.path:
        raise Problem("it is not on a local disk")
    if checkpoint.format == "orbax":
        raise Problem(_NOT_REWRITTEN)
    try:
        return _copies(checkpoint, folder)
    except (Incomplete, Unreadable) as problem:
        raise Problem(str(problem)) from None
    except MALFORMED:
        raise Problem("a file in it is damaged") from None
    except OSError as error:
        raise Problem(f"it cannot be copied to {folder}: {error.strerror}") from None


def _copies(checkpoint: Checkpoint, folder: Path) -> dict[str, Path]:
    store, inside = Watched(), checkpoint.path + "/"
    named = {
        e.path.removeprefix(inside) if e.path.startswith(inside) else e.name: e for e in checkpoint.files
    }
    found = [
        _Found(name, leaf, source)
        for source in sources(Reader(store), named)
        for name, leaf in source.named_leaves()
        if isinstance(leaf, Tensor) and leaf.size and "float" in leaf.dtype and leaf.dtype in ITEM_BYTES
    ]
    state, writers = _state(found), dict[str, rewriting.Writer]()
    for source in dict.fromkeys(each.source for each in state):
        own = [each for each in state if each.source is source]
        blank = {id(each) for each in own}
        others = [each for each in found if each.source is source and id(each) not in blank]
        writers |= _writers(store, source, own, others)
    if not writers:
        raise Problem("it holds no tensor that is surely the optimizer's state")
    copies = {entry.path: folder / name for name, entry in named.items() if entry.path in writers}
    with ExitStack() as on_failure:
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("x+b") as file:  # What is there already may be an original.
                on_failure.callback(copy.unlink)
                writers[path](path, file)
        if any(getattr(store.stat(e.path), "version", None) != e.version for e in checkpoint.files):
            raise Problem("it changed while it was copied")
        on_failure.pop_all()
    return copies


def _state(found: list[_Found]) -> list[_Found]:
    """The optimizer's tensors, without any that may be weights."""
    weights = [each for each in found if role_of(each.name) == WEIGHTS and each.tensor.size > 1]
    state = [each for each in found if role_of(each.name) == OPTIMIZER and each.tensor.size > 1]
    if state and not weights:
        raise Problem("its weights cannot be told from the optimizer's state")
    layers, beginnings = {tuple(keys_of(each.name)[-2:]) for each in weights}, defaultdict(list)
    for each in weights:
        beginnings[each.tensor.size].append(_beginning(each.tensor))

    def may_be_weights(name: str, tensor: Tensor) -> bool:
        keys = keys_of(name)
        if _THEIR_WEIGHTS.search("/".join(keys)):
            return True
        # Such as `optimal_head.weight`, unlike momentum that is called after its weight.
        if keys[-1] in ("weight", "bias", "kernel") and not (
            _SLOT.search(name.lower()) or tuple(keys[-2:]) in layers
        ):
            return True
        if not (alike := beginnings.get(tensor.size)):
            return False
        with np.errstate(all="ignore"):  # Under any name, a copy of weights is near to them.
            distances = np.linalg.norm(np.array(alike) - _beginning(tensor), axis=1)
            return bool((distances < np.linalg.norm(alike, axis=1) / 4).any())

    return [each for each in state if not may_be_weights(each.name, each.tensor)]


def _beginning(tensor: Tensor) -> Floats:
    count = min(tensor.size, _COMPARED_ELEMENTS)
    with suppress(Unreadable):
        return slices.sample(Tensor((count,), tensor.dtype, tensor.read), False).values.astype(float)
    return np.full(count, np.nan)


def _writers(
    store: Watched, source: Source, state: list[_Found], others: list[_Found]
) -> dict[str, rewriting.Writer]:
    path = source.files[0].path
    # TensorFlow keeps checksums in a file of their own.
    if len(source.files) > 1 and not source.files[-1].name.endswith(".distcp"):
        raise Problem(_NOT_REWRITTEN)
    if members := rewriting.arrays_in(path):
        by_name = {joined(source.prefix, member.removesuffix(".npy")): member for member in members}
        if any(each.name not in by_name for each in state):
            raise Problem(f"the optimizer's state in {source.files[0].name} is pickled")
        return {path: partial(rewriting.with_blank_arrays, {by_name[each.name] for each in state})}
    spared = _by_file(span for each in others for span in store.spans(each.tensor, path))
    spared_ends = {file: np.array([span[1:] for span in spans]).T for file, spans in spared.items()}

    def is_shared(span: Span) -> bool:
        starts, ends = spared_ends.get(span.path, np.empty((2, 0)))
        return bool(((starts < span.end) & (span.start < ends)).any())

    places = (store.spans(each.tensor, path) for each in state)
    blank = _by_file(span for spans in places if not any(map(is_shared, spans)) for span in spans)
    return {file: partial(rewriting.with_blank_spans, spans) for file, spans in blank.items()}


def _by_file(spans: Iterable[Span]) -> dict[str, list[Span]]:
    found = defaultdict(list)
    for span in spans:
        found[span.path].append(span)
    return found
