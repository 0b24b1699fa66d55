"""`torch.save`, which Lightning uses too: a zip around a pickle, or before 1.6 pickles and then raw data."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from chaosmltrain.saves.formats.facts import Facts, counter, part_named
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
_WEIGHT_KEYS = re.compile(r"model|state_dict|module|weight|bias|param|^net|^ema|generator$|\w\.\w")
# These name an optimizer or a step without holding one.
_SETTINGS_KEYS = re.compile(r"args|config|cfg|hparams|hyper_param|^loops$|^callbacks$|param_shapes")
_SEARCHED_NODES = 2000


def pickle_member(archive: Archive) -> str | None:
    return next((name for name in archive.members if re.fullmatch(r"[^/]*/data\.pkl", name)), None)


def examine_zip(archive: Archive, member: str) -> Facts:
    too_long = archive.members[member].file_size > MAX_OUTLINED_BYTES
    content = Outline(archive.read(member, MAX_OUTLINED_BYTES), partial=too_long)
    for key, size in _storages(content).items():
        stored = archive.members.get(f"{member.removesuffix('.pkl')}/{key}")
        if stored is None or stored.file_size < size:
            raise Incomplete(f"{archive.file.name} lacks the data of a tensor")
    return describe(content.root)


def examine_legacy(file: File) -> Facts:
    """There is no trailer, but the pickles say how long the file must be."""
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
    sizes = _storages(content)
    file.require(end, sum(8 + sizes[key] for key in keys.root.items))
    return describe(content.root)


def _storages(content: Outline) -> dict[str, int]:
    """The bytes of each tensor storage, by its key."""
    sizes = {}
    for node in content.nodes:
        if node.kind == "storage" and node.items[:1] == ["storage"]:
            _, kind, key, _, elements = node.items[:5]
            element = str(kind).rpartition(" ")[2].removesuffix("Storage")
            sizes[key] = int(elements) * _ELEMENT_BYTES.get(element, 1)
    return sizes


def describe(root: Any) -> Facts:
    facts = Facts("torch")
    if not isinstance(root, Node):
        return facts
    if "pytorch-lightning_version" in root.fields:
        facts.format = "lightning"
    if "ds_version" in root.fields:
        facts.optimizer_shards = _zero_shards(root)
    if "param_groups" in root.fields:
        facts.holds.add("optimizer")
        return facts
    level = [root, *(item for item in root.items[:8] if isinstance(item, Node))]
    for _ in range(3):
        level = [inner for node in level[:_SEARCHED_NODES] for inner in _note(node, facts)]
    return facts


def _zero_shards(states: Node) -> int | None:
    """DeepSpeed's ZeRO leaves the optimizer out of the model states, and saves a shard of it on each rank."""
    is_sharded = states.fields.get("optimizer") is None and states.fields.get("param_shapes") is not None
    return counter(states.fields, ["dp_world_size"]) if is_sharded else None


def _note(node: Node, facts: Facts) -> Iterator[Node]:
    """Add what a mapping holds to `facts`, and yield the mappings in it that may hold more."""
    facts.absorb(Facts("", counter(node.fields), counter(node.fields, ["epoch"])))
    for key, value in islice(node.fields.items(), _SEARCHED_NODES):
        if not isinstance(key, str) or not isinstance(value, Node) or _SETTINGS_KEYS.search(key.lower()):
            continue
        part = "optimizer" if "param_groups" in value.fields else part_named(key)
        if part == "optimizer":
            if part not in facts.holds and _contains_state(value):
                facts.holds.add(part)
        elif part:
            if value.items or value.fields:
                facts.holds.add(part)
        elif _WEIGHT_KEYS.search(key.lower()):
            if "weights" not in facts.holds and _contains_state(value):
                facts.holds.add("weights")
        elif value.fields:
            yield value


def _contains_state(start: Node) -> bool:
    """Whether a tensor, or an optimizer's state, is somewhere near the top of it."""
    queue = [start]
    for node in islice(queue, _SEARCHED_NODES):
        if node.kind == "storage" or node.kind.startswith("numpy") or "param_groups" in node.fields:
            return True
        inner = [*node.items[:50], *islice(node.fields.values(), 50)]
        queue += [value for value in inner if isinstance(value, Node)]
    return False
