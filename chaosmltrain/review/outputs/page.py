"""One self-contained HTML file, with no script and nothing to fetch."""

import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from chaosmltrain import __version__
from chaosmltrain.activity.messages import time_span
from chaosmltrain.review import wording
from chaosmltrain.review.outputs.charts import panels
from chaosmltrain.review.outputs.goodput import goodput_chart
from chaosmltrain.review.outputs.moves import moves_chart
from chaosmltrain.review.outputs.timeline import timeline
from chaosmltrain.review.report import WORST_FIRST, Report, overall


def render(reports: Sequence[Report]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        wording=wording, time_span=time_span, panels=panels, timeline=timeline, goodput_chart=goodput_chart
    )
    templates.globals["moves_chart"] = moves_chart
    templates.filters["prose"] = _prose
    status, reason = overall(reports)
    ordered = sorted(reports, key=lambda report: WORST_FIRST.index(report.status))
    page = templates.get_template("page.html.j2")
    return page.render(reports=ordered, status=status, reason=reason, release=__version__)


def _prose(words: str) -> Markup:
    """Messages put code and the names of arguments between backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(words))))
