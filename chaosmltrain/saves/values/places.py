"""Where a tensor's elements lie in local files, found by watching what is read for them."""

from pathlib import Path
from typing import NamedTuple

from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Tensor, Unreadable
from chaosmltrain.storage.local import LocalStore

_MOST_PIECES = 4096
# These protocols hold an array's bytes as they are.
_RAW_PICKLES = (b"\x80\x03", b"\x80\x04", b"\x80\x05")


class Span(NamedTuple):
    path: str
    start: int
    end: int


class Watched(LocalStore):
    """So no format needs to say where its tensors are, however it cuts or turns them."""

    _last: tuple[Span, bytes] | None = None

    def read(self, path: str, start: int, length: int) -> bytes:
        data = super().read(path, start, length)
        self._last = Span(path, start, start + length), data
        return data

    def spans(self, tensor: Tensor, path: str) -> list[Span]:
        """`tensor` must have been listed through this store, from the file `path` or the others beside it."""
        if super().read(path, 0, 2) in _RAW_PICKLES and not self._element(tensor, 0):
            return _in_pickle(tensor, path)
        spans, pending = [], [(0, tensor.size - 1)]
        for _ in range(_MOST_PIECES):
            low, high = pending.pop()
            first, last = self._element(tensor, low), self._element(tensor, high)
            if not (first and last):
                break
            length = (high - low + 1) * ITEM_BYTES[tensor.dtype]
            if first == last or (first.path, first.start + length) == (last.path, last.end):
                spans.append(first._replace(end=last.end))
            else:
                pending += (low, (low + high) // 2), ((low + high) // 2 + 1, high)
            if not pending:
                return spans
        raise Unreadable(f"the tensors in {Path(path).name} are encoded or scattered")

    def _element(self, tensor: Tensor, index: int) -> Span | None:
        self._last = None
        data = tensor.read(index, 1)
        return self._last[0] if self._last and self._last[1] == data else None


def _in_pickle(tensor: Tensor, path: str) -> list[Span]:
    """A pickle is small and read whole. An array's bytes tell its place, if no other has the same."""
    content, data = Path(path).read_bytes(), tensor.read(0, tensor.size)
    start = content.find(data)
    return [Span(path, start, start + len(data))] if 0 <= start == content.rfind(data) else []
