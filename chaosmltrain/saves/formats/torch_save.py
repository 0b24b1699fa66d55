"""`torch.save`, which Lightning uses too: a zip around a pickle, or before 1.6 pickles and then raw data."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import pickled
from chaosmltrain.saves.formats.facts import Facts, counter, part_named
from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Leaves, Tensor, Unreadable, stored
from chaosmltrain.saves.formats.pickles import MAX_OUTLINED_BYTES, Node, Outline
from chaosmltrain.saves.formats.zips import Archive
from chaosmltrain.saves.reading import MAX_HEADER_BYTES, File, Incomplete

LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")

_ELEMENT_BYTES = {
    **dict.fromkeys(("Half", "BFloat16", "Short"), 2),
    **dict.fromkeys(("Float", "Int", "QInt32"), 4),
    **dict.fromkeys(("Double", "Long", "ComplexFloat"), 8),
    "ComplexDouble": 16,
}
# A step under these keys is a setting, or the model's own.
_NOT_THE_TRAINERS = re.compile(
    r"args|config|cfg|hparams|hyper_param|^loops$|^callbacks$|model|state_dict|module|param|^net|^ema"
)
_SEARCHED_NODES = 2000
# Walking the opcodes is most of the time that a fingerprint takes, and the survey has just done it.
_REMEMBERED_BYTES = 500_000
_remembered = lru_cache(maxsize=6)(Outline)


def pickle_member(archive: Archive) -> str | None:
    return next((name for name in archive.members if re.fullmatch(r"[^/]*/data\.pkl", name)), None)


def _outline(archive: Archive, member: str) -> Outline:
    size, data = archive.members[member].file_size, archive.read(member, MAX_OUTLINED_BYTES)
    return (
        _remembered(data) if size <= _REMEMBERED_BYTES else Outline(data, partial=size > MAX_OUTLINED_BYTES)
    )


def examine_zip(archive: Archive, member: str) -> Facts:
    content = _outline(archive, member)
    for key, size in _storages(content).items():
        stored = archive.members.get(f"{member.removesuffix('.pkl')}/{key}")
        if stored is None or stored.file_size < size:
            raise Incomplete(f"{archive.file.name} lacks the data of a tensor")
    return describe(content.root)


def examine_legacy(file: File) -> Facts:
    return describe(_read_legacy(file)[0].root)


def _read_legacy(file: File) -> tuple[Outline, dict[str, int]]:
    """The content, and where each storage begins. There is no trailer, but the pickles give the length."""
    length = 1 << 16
    while True:
        try:
            # After a magic number, a version and the platform come the object and its storages' keys.
            head, pickles, end = file.head(length), [], 0
            for _ in range(5):
                pickles.append(Outline(head, end))
                end += pickles[-1].length
            break
        except ValueError:
            if length >= file.size:
                raise Incomplete(f"{file.name} is cut off or damaged within its pickles") from None
            length = length * 16 if length >= MAX_HEADER_BYTES else min(length * 16, MAX_HEADER_BYTES)
    content, keys = pickles[3:]
    sizes, starts = _storages(content), {}
    for key in keys.root.items:
        starts[key] = end + 8
        end = starts[key] + sizes[key]
    file.require(0, end)
    return content, starts


def _storages(content: Outline) -> dict[str, int]:
    """The bytes of each tensor storage, by its key."""
    sizes = {}
    for node in content.nodes:
        if node.kind == "storage" and node.items[:1] == ["storage"]:
            _, kind, key, _, elements = node.items[:5]
            sizes[key] = int(elements) * _ELEMENT_BYTES.get(pickled.element_type(kind), 1)
    return sizes


def leaves_of_zip(archive: Archive, member: str) -> Leaves:
    if archive.members[member].file_size > MAX_OUTLINED_BYTES:
        raise Unreadable(f"the pickle in {archive.file.name} is over {MAX_OUTLINED_BYTES:,} bytes long")

    def storage(key: str, dtype: str, elements: int) -> Tensor:
        name = f"{member.removesuffix('.pkl')}/{key}"

        def read(first: int, count: int) -> bytes:
            info, width = archive.members[name], ITEM_BYTES[dtype]
            if info.compress_type != zipfile.ZIP_STORED:
                raise Unreadable(f"the tensors in {archive.file.name} are compressed")
            if not 0 <= first * width <= info.file_size - count * width:
                raise ValueError("a tensor lies outside its storage")
            return archive.file.exactly(archive.start_of_aligned(name) + first * width, count * width)

        return Tensor((elements,), dtype, read)

    return pickled.leaves(_outline(archive, member).root, storage)


def leaves_of_legacy(file: File) -> Leaves:
    content, starts = _read_legacy(file)
    return pickled.leaves(content.root, lambda key, dtype, size: stored(file, starts[key], [size], dtype))


def describe(root: Any) -> Facts:
    facts = Facts("torch", holds=_held(root))
    if not isinstance(root, Node) or "param_groups" in root.fields:
        return facts
    if "pytorch-lightning_version" in root.fields:
        facts.format = "lightning"
    if "ds_version" in root.fields:
        facts.optimizer_shards = _zero_shards(root)
    level = [root, *(item for item in root.items[:8] if isinstance(item, Node))]
    for _ in range(3):
        level = [inner for node in level[:_SEARCHED_NODES] for inner in _note(node, facts)]
    return facts


def _held(root: Any) -> set[str]:
    tensors, numbers = [], []
    with suppress(Unreadable):
        for name, leaf in pickled.leaves(root, pickled.elsewhere):
            if isinstance(leaf, Tensor) and leaf.size > 1:
                tensors.append(name)
            elif not isinstance(leaf, str):
                numbers.append(name)
    return roles.held(tensors, numbers)


def _zero_shards(states: Node) -> int | None:
    """DeepSpeed's ZeRO leaves the optimizer out of the model states, and saves a shard of it on each rank."""
    is_sharded = states.fields.get("optimizer") is None and states.fields.get("param_shapes") is not None
    return counter(states.fields, ["dp_world_size"]) if is_sharded else None


def _note(node: Node, facts: Facts) -> Iterator[Node]:
    """Add a mapping's counters to `facts`, and yield the mappings in it that may hold the trainer's."""
    facts.absorb(Facts("", counter(node.fields), counter(node.fields, ["epoch"])))
    for key, value in islice(node.fields.items(), _SEARCHED_NODES):
        is_mapping = isinstance(key, str) and isinstance(value, Node) and "param_groups" not in value.fields
        if is_mapping and not (part_named(key) or _NOT_THE_TRAINERS.search(key.lower())):
            yield value
