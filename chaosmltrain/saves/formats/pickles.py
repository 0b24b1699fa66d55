"""The outline of a pickle, from its opcodes. Nothing that it names is imported, built or called."""

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any

from chaosmltrain.saves.reading import OverLimit

# Walking opcodes takes about a second for each few megabytes.
MAX_OUTLINED_BYTES = 16_000_000

# Real pickles spend several bytes on each object. One that spends fewer could fill the memory.
_FREE_OBJECTS, _BYTES_FOR_AN_OBJECT = 200_000, 4
_MAX_NAME = 200
_STORES, _FETCHES = {"MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"}, {"GET", "BINGET", "LONG_BINGET"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """Any container or object. `kind` is "dict", "list", "storage", or the name of what would be called."""

    kind: str
    items: list[Any] = field(default_factory=list)
    # A mapping's entries, or an object's attributes.
    fields: dict[Any, Any] = field(default_factory=dict)


class Outline:
    def __init__(self, data: bytes, start: int = 0, partial: bool = False) -> None:
        """Raises `ValueError` or `LookupError` on what is no pickle. With `partial`, it may be cut short."""
        # In the order of their making.
        self.nodes: list[Node] = []
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[Any, Any] = {}
        self._copied = 0
        stream = io.BytesIO(data)
        stream.seek(start)
        try:
            for opcode, argument, position in pickletools.genops(stream):
                if opcode.name in _FETCHES:  # Frequent, and it makes no object.
                    self._stack.append(self._memo[argument])
                    continue
                self._run(opcode, argument)
                made = len(self.nodes) + len(self._memo) + len(self._outer) + self._copied // 8
                if made > _FREE_OBJECTS + (position or 0) // _BYTES_FOR_AN_OBJECT:
                    raise OverLimit(
                        "A pickle in the checkpoint makes far more objects than its length allows."
                    )
            self.root, self.length = self._stack.pop(), stream.tell() - start
        except ValueError:
            if not partial:
                raise
            # The outermost mapping, with the entries that were read in full.
            bottom, pending = [*self._outer, self._stack, []][:2]
            self.root, self.length = bottom[0], len(data) - start
            _fill(self.root, pending)

    def _run(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        name, stack = opcode.name, self._stack
        if name in _STORES:
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name == "MARK":
            self._outer.append(stack)
            self._stack = []
        elif name in _TUPLE_SIZES:
            self._push("list", self._pop(_TUPLE_SIZES[name]))
        elif name in ("EMPTY_DICT", "EMPTY_LIST", "EMPTY_SET"):
            self._push("dict" if name == "EMPTY_DICT" else "list", [])
        elif not opcode.stack_before:
            if opcode.stack_after:
                stack.append(_CONSTANTS.get(name, argument))
        elif name != "STOP":
            self._combine(name, opcode)

    def _combine(self, name: str, opcode: pickletools.OpcodeInfo) -> None:
        if pickletools.markobject in opcode.stack_before:
            taken, self._stack = self._stack, self._outer.pop()
        else:
            keeps_target = name in ("SETITEM", "APPEND", "BUILD", "DUP", "READONLY_BUFFER")
            taken = self._pop(len(opcode.stack_before) - keeps_target)
        if name in ("SETITEM", "SETITEMS"):
            _fill(self._stack[-1], taken)
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            self._stack[-1].items += taken
        elif name == "BUILD":
            target, (state,) = self._stack[-1], taken
            if isinstance(state, Node) and state.kind == "dict":
                target.fields.update(state.fields)
                self._copied += len(state.fields)
            else:
                target.items.append(state)
        elif name == "STACK_GLOBAL":
            self._stack.append(" ".join(part[:_MAX_NAME] for part in taken))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            self._push(
                taken[0][:_MAX_NAME] if isinstance(taken[0], str) else "object", self._copy(taken[1].items)
            )
        elif name == "BINPERSID":
            self._push("storage", self._copy(getattr(taken[0], "items", [])))
        elif name == "DICT":
            _fill(self._push("dict", []), taken)
        elif name == "DUP":
            self._stack.append(self._stack[-1])
        elif opcode.stack_after and name != "READONLY_BUFFER":
            self._push("list", taken)

    def _copy(self, items: list[Any]) -> list[Any]:
        self._copied += len(items)
        return list(items)

    def _pop(self, count: int) -> list[Any]:
        if (start := len(self._stack) - count) < 0:
            raise IndexError("the stack is empty")
        taken, self._stack[start:] = self._stack[start:], []
        return taken

    def _push(self, kind: str, items: list[Any]) -> Node:
        node = Node(kind, items)
        self._stack.append(node)
        self.nodes.append(node)
        return node


def _fill(target: Node, flat: list[Any]) -> None:
    target.fields.update(zip(flat[::2], flat[1::2], strict=False))
