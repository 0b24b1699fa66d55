"""The values of a distributed checkpoint. Each tensor is put together from its chunks, however it was cut."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import pickled, torch_save, zips
from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Leaves, Tensor, Unreadable, joined, stored
from chaosmltrain.saves.formats.pickles import MAX_OUTLINED_BYTES, Node, Outline
from chaosmltrain.saves.formats.sources import Files, Source, prefixes
from chaosmltrain.saves.reading import File, Reader

# Each item that is no tensor may cost a request, and some trainers save their settings for each parameter.
_MOST_ITEMS, _MOST_REMOTE_ITEMS, _MOST_OF_A_KIND = 512, 64, 16
_MAX_ITEM_BYTES = 100_000
_HEAD_BYTES, _MAX_NAME = 2048, 500
_FLAGS = re.compile(r"amsgrad|maximize|foreach|capturable|differentiable|fused|nesterov|params|param_names")


class _Chunk(NamedTuple):
    corner: list[int]
    shape: list[int]
    item: Callable[[], File]


def sources(reader: Reader, found: Files) -> Iterator[Source]:
    folders = sorted({name[: name.rfind("/") + 1] for name in found if name.endswith(".distcp")})
    for folder, prefix in prefixes(folders).items():
        inside = {name.removeprefix(folder): e for name, e in found.items() if name == folder + e.name}
        lists = [name for name in sorted(inside) if re.fullmatch(r"(__\d+)?\.metadata", name)]
        lists = [".metadata"] if ".metadata" in lists else lists
        own = [*lists, *(name for name in inside if name.endswith(".distcp"))]
        entries = tuple(inside[name] for name in own)
        yield Source(prefix.strip("/"), entries, partial(_leaves, reader, inside, lists))


def _leaves(reader: Reader, found: Files, lists: list[str]) -> Leaves:
    if sum(found[name].size for name in lists) > MAX_OUTLINED_BYTES:
        raise Unreadable(f"its .metadata is over {MAX_OUTLINED_BYTES:,} bytes long")
    shard = cache(lambda name: File(reader, found[name]))

    def item(place: dict[str, Any]) -> File:
        return shard(place["relative_path"]).section(place["offset"], place["length"])

    kinds, chunks, others = {}, defaultdict(list), {}
    for metadata in (Outline(shard(name).whole()).root.fields for name in lists):
        places = {_index(key): place.fields for key, place in metadata["storage_data"].fields.items()}
        paths = getattr(metadata.get("planner_data"), "fields", {})
        for key, node in metadata["state_dict_metadata"].fields.items():
            path = paths[key].items[:32] if key in paths else [key]
            name = "/".join(each[:_MAX_NAME] if isinstance(each, str) else f"{each:d}" for each in path)
            name = name[:_MAX_NAME]
            if "chunks" not in node.fields:
                others[name] = places.get((key, None))
                continue
            kinds[name] = _size(node.fields["size"]), _dtype(node.fields["properties"])
            for chunk in node.fields["chunks"].items:
                corner = _size(chunk.fields["offsets"])
                if place := places.pop((key, tuple(corner)), None):
                    chunks[name].append(_Chunk(corner, _size(chunk.fields["sizes"]), partial(item, place)))
    for name, (shape, dtype) in kinds.items():
        yield name, _assembled(shape, dtype, chunks[name])
    small = {name: place for name, place in others.items() if place and place["length"] <= _MAX_ITEM_BYTES}
    is_remote = any("://" in found[name].path for name in lists)
    for name in _in_order(list(small))[: _MOST_REMOTE_ITEMS if is_remote else _MOST_ITEMS]:
        file = item(small[name])
        if file.head(file.size).startswith(zips.MAGIC):  # One read, and not one for each record.
            archive = zips.Archive(file)
            leaves = torch_save.leaves_of_zip(archive, torch_save.pickle_member(archive) or "")
            yield from ((joined(name, inner), leaf) for inner, leaf in leaves)


def _in_order(names: list[str]) -> list[str]:
    """The first of each kind, then the second of each, and so on."""
    seen, turns = Counter[str](), {}
    for name in sorted(names, key=lambda name: zlib.crc32(name.encode(errors="replace"))):
        kind = roles.keys_of(name)[-1]
        seen[kind] += 1
        if seen[kind] <= _MOST_OF_A_KIND and not _FLAGS.fullmatch(kind):
            is_state = roles.role_of(name, False) != roles.OTHER or roles.is_counter(name)
            turns[name] = (not is_state, seen[kind])
    return sorted(turns, key=turns.__getitem__)


def _index(key: Node) -> tuple[str, tuple[int, ...] | None]:
    offset = key.fields.get("offset")
    return key.fields["fqn"], offset and tuple(_size(offset))


def _size(node: Node) -> list[int]:
    sizes: list[int] = node.items[0].items
    if len(sizes) > 16 or not all(type(n) is int and 0 <= n < 2**62 for n in sizes):
        raise ValueError("a size is impossible")
    return sizes


def _dtype(properties: Node) -> str:
    kind: str = properties.fields.get("dtype") or properties.items[0].items[0]
    return kind[:40].removeprefix("torch ")


def _assembled(shape: list[int], dtype: str, chunks: list[_Chunk]) -> Tensor:
    opened = cache(lambda number: _open(chunks[number], dtype))

    def read(first: int, count: int) -> bytes:
        import numpy as np

        if not shape:
            return opened(0).read(first, count)
        indices = np.array(np.unravel_index(np.arange(first, first + count), shape)).T
        data, missing = np.empty(count, f"V{ITEM_BYTES[dtype]}"), np.ones(count, bool)
        starts = np.array([chunk.corner for chunk in chunks], int).reshape(len(chunks), len(shape))
        ends = starts + np.array([chunk.shape for chunk in chunks], int).reshape(starts.shape)
        for number in np.flatnonzero(((starts <= indices.max(0)) & (ends > indices.min(0))).all(1)):
            inside = ((starts[number] <= indices) & (indices < ends[number])).all(1)
            if (inside & missing).any():
                # The part of a run of elements that lies in a chunk is a run there too.
                at = np.ravel_multi_index(indices[inside][0] - starts[number], chunks[number].shape)
                data[inside] = np.frombuffer(opened(number).read(int(at), int(inside.sum())), data.dtype)
                missing &= ~inside
        if missing.any():
            raise Unreadable("no rank saved a part of a tensor")
        return data.tobytes()

    return Tensor(tuple(shape), dtype, read)


def _open(chunk: _Chunk, dtype: str) -> Tensor:
    """From the head of its `torch.save` alone: the directory at the far end would cost another request."""
    file = chunk.item()
    head = file.exactly(0, min(file.size, _HEAD_BYTES))
    if not head.startswith(zips.MAGIC):
        raise Unreadable(f"the tensors in {file.name} are compressed, or were not written by torch.save")
    starts = zips.starts_in_head(head)
    root = Outline(head, starts["data.pkl"]).root
    leaves = pickled.leaves(root, lambda key, kind, size: stored(file, starts[f"data/{key}"], [size], kind))
    tensor = dict(leaves)[""]
    if not isinstance(tensor, Tensor) or (list(tensor.shape), tensor.dtype) != (chunk.shape, dtype):
        raise ValueError("a chunk is not what the metadata says")
    return tensor
