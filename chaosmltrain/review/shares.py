"""A share as users write it: 25% or 0.25."""

import math
from contextlib import suppress

from chaosmltrain.activity.errors import Problem


def parse_share(name: str, share: float | str, below: float = math.inf) -> float:
    written = str(share).strip()
    is_percent = written.endswith("%")
    with suppress(ValueError):
        value = float(written.removesuffix("%")) / (100 if is_percent else 1)
        # A bare 25 surely means 25%, and must not be taken for 2500%.
        if 0 <= value < (below if is_percent else 1):
            return value
    limit = "" if below == math.inf else f" below {below:.0%},"
    raise Problem(f"`{name}` must be a percentage{limit} such as 25%, or a share below 1, not {written!r}.")
