"""Where a log's points come from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from chaosmltrain.activity.access import Access
from chaosmltrain.logs.query import LogQuery

if TYPE_CHECKING:  # It loads NumPy.
    from chaosmltrain.logs.history import History


class LogSource(Protocol):
    def read(self, keep_replaced: bool = False) -> History:
        """The log as it is now, or `Missing`. `keep_replaced` keeps the points that a restart overwrote."""


def open_log(query: LogQuery, access: Access) -> LogSource:
    from chaosmltrain.logs.sources.files import LogReader

    return LogReader(query, access)
