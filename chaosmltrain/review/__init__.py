"""From journals to a verdict, and to reports."""

import os
from collections.abc import Mapping
from typing import Any

__all__ = ["review"]

DEFAULT_MARGIN = "25%"

File = str | os.PathLike[str]
Source = File | Mapping[str, Any]


def review(
    *journals: Source,
    baseline: Source | None = None,
    margin: float | str = DEFAULT_MARGIN,
    html: File | None = None,
    junit: File | None = None,
    markdown: File | None = None,
    json: File | None = None,
    nodes: int | str | None = None,
    preemption_rate: str | None = None,
    discount: float | str | None = None,
    node_wait: float | str | None = None,
    restart_time: float | str | None = None,
    save_time: float | str | None = None,
    checkpoint_interval: float | str | None = None,
) -> dict[str, Any]:
    """Judge Chaos Toolkit journals, as `chaos mltrain review` does. It prints nothing.

    Each of `journals` is a path, a glob pattern, or a journal that is already loaded. With `baseline`, an
    earlier journal, a run fails if its recovery time, lost steps or goodput are worse by more than `margin`,
    a share such as 0.25 or "25%". `html`, `junit`, `markdown` and `json` are files to write reports to.

    With `nodes`, the `preemption_rate` of one node ("10%/day") and the `discount` ("60%"), each journal gets
    a `forecast` of what Spot will cost. `node_wait` is the wait for a new node, `restart_time` and
    `save_time` replace the drill's, and `checkpoint_interval` is the job's own. They never change a status.

    Returns what `json` holds: `version`, `status` ("pass", "fail", "inconclusive" or "unreadable"), `reason`
    and `journals`, with the details of each. A journal that cannot be read is a status, not an exception. A
    wrong argument, or a report that cannot be written, raises `ValueError`.
    """
    # The control imports this package, and needs none of these.
    from chaosmltrain.activity.messages import Problem
    from chaosmltrain.review.loading import review_journals
    from chaosmltrain.review.outputs import writing
    from chaosmltrain.review.outputs.document import document

    files = {"html": html, "junit": junit, "markdown": markdown, "json": json}
    spot = {
        "nodes": nodes,
        "preemption_rate": preemption_rate,
        "discount": discount,
        "node_wait": node_wait,
        "restart_time": restart_time,
        "save_time": save_time,
        "checkpoint_interval": checkpoint_interval,
    }
    try:
        with writing(files, [*journals, baseline]) as reports:
            reports += review_journals(journals, baseline, margin, spot)
        return document(reports)
    except Problem as error:
        raise ValueError(str(error)) from None
