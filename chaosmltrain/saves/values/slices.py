"""Which tensors are read first, and which of their elements. Both follow from names and sizes alone."""

import random
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Tensor
from chaosmltrain.saves.values.budget import BLOCK_BYTES
from chaosmltrain.saves.values.model import Sample

_SLICES, _SLICE_ELEMENTS = 4, 512
_WHOLE_ELEMENTS = 4096
# The optimizer's tensors tend to be lost together, so some of each kind speak for the rest.
_MOST_OF_A_SLOT = 64


def in_order(tensors: Mapping[str, Tensor]) -> list[str]:
    """Those that are worth reading. The kinds take turns, so a budget that runs out leaves some of each."""
    kinds = defaultdict(list)
    for name, tensor in tensors.items():
        role = roles.role_of(name, tensor.size > 1)
        is_useful = tensor.size == 1 or ("float" in tensor.dtype and role not in (roles.OTHER, roles.RNG))
        if tensor.size and tensor.dtype in ITEM_BYTES and is_useful:
            kinds[role, tensor.size == 1, _slot(name, role, tensor)].append(name)
    queues = []
    for (role, _, _), names in sorted(kinds.items()):
        names.sort(key=_place_in_queue)
        is_model = role in (roles.WEIGHTS, roles.AVERAGE)
        queues += [names[::2], names[1::2]] if is_model else [names[:_MOST_OF_A_SLOT]]
    return [name for turn in zip_longest(*queues) for name in turn if name]


def _slot(name: str, role: roles.Role, tensor: Tensor) -> str:
    if role == roles.OPTIMIZER and tensor.size > 1:
        return next((key for key in roles.keys_of(name) if re.fullmatch(r"exp_avg\w*|mu|nu|m|v", key)), "")
    return roles.keys_of(name)[-1] if tensor.size == 1 and roles.is_counter(name) else ""


def _place_in_queue(name: str) -> tuple[int, str]:
    """By its last keys, which a weight shares with its moving average."""
    return zlib.crc32(".".join(roles.keys_of(name)[-4:]).encode(errors="replace")), name


def sample(tensor: Tensor, is_remote: bool) -> Sample:
    starts, count = _starts(tensor.size), min(tensor.size, _SLICE_ELEMENTS)
    if tensor.size <= _WHOLE_ELEMENTS:
        starts, count = (0,), tensor.size
    elif is_remote and tensor.size * 4 > BLOCK_BYTES:
        starts = starts[:1]  # Each would cost a request.
    data = b"".join(tensor.read(start, count) for start in starts)
    if len(data) != len(starts) * count * ITEM_BYTES[tensor.dtype]:
        raise ValueError("a tensor is shorter than its shape")
    if tensor.dtype == "bfloat16":
        values = (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    else:
        values = np.frombuffer(data, np.dtype(tensor.dtype).newbyteorder("<"))
    return Sample(tensor.shape, tensor.dtype, values, is_whole=count == tensor.size)


@lru_cache(maxsize=1024)
def _starts(size: int) -> tuple[int, ...]:
    """One slice from each quarter."""
    draw, part = random.Random(size), size // _SLICES
    return tuple(n * part + draw.randrange(max(1, part - _SLICE_ELEMENTS)) for n in range(_SLICES))
