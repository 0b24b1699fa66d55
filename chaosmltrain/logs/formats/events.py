"""Where an Event protocol buffer keeps its time, its step and its scalars."""

from dataclasses import dataclass, field

from chaosmltrain.storage.protobuf import BYTES, FIXED32, FIXED64, VARINT, field_spans

# TensorFlow's numbers for the types that a loss can have.
_TENSOR_TYPES = {1: "<f4", 2: "<f8", 19: "<f2"}
_SIZES = {"<f4": 4, "<f8": 8, "<f2": 2}


@dataclass
class Outline:
    """Serves every event of the same length that agrees with this one in the bits of `mask`."""

    mask: bytearray
    time: int | None = None
    step: range = range(0)
    # The tag, offset and NumPy type of each.
    scalars: list[tuple[str, int, str]] = field(default_factory=list)

    def ignore(self, span: range, keep: int = 0) -> None:
        self.mask[span.start : span.stop] = bytes([keep]) * len(span)


def outline(event: bytes) -> Outline:
    """Raises ValueError if this is not a protocol buffer."""
    found = Outline(bytearray(b"\xff" * len(event)))
    for number, kind, span in field_spans(event, range(len(event))):
        if (number, kind) == (5, BYTES):
            for inner, inner_kind, value in field_spans(event, span):
                if (inner, inner_kind) == (1, BYTES):
                    _outline_value(event, value, found)
            continue
        found.ignore(span, 0x80 if kind == VARINT else 0)
        if (number, kind) == (1, FIXED64):
            found.time = span.start
        elif (number, kind) == (2, VARINT):
            found.step = span
    return found


def _outline_value(event: bytes, value: range, found: Outline) -> None:
    tag, scalar = "", None
    for number, kind, span in field_spans(event, value):
        if (number, kind) == (1, BYTES):
            tag = event[span.start : span.stop].decode(errors="replace")
        elif (number, kind) == (8, BYTES) and (scalar := _scalar_in_tensor(event, span)):
            found.ignore(range(scalar[0], scalar[0] + _SIZES[scalar[1]]))
        elif kind != VARINT:
            found.ignore(span)
            if (number, kind) == (2, FIXED32):
                scalar = span.start, "<f4"
    if tag and scalar:
        found.scalars.append((tag, *scalar))


def _scalar_in_tensor(event: bytes, tensor: range) -> tuple[int, str] | None:
    dtype, content = None, range(0)
    for number, _, span in field_spans(event, tensor):
        if number == 1 and span:
            dtype = _TENSOR_TYPES.get(event[span.start])
        elif number in (4, 5, 6):  # tensor_content, float_val, double_val
            content = span
    return (content.start, dtype) if dtype and len(content) == _SIZES[dtype] else None
