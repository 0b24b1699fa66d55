"""Argument types for names and selectors. Nothing unchecked reaches a path or a selector."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from chaosmltrain.activity.arguments import text
from chaosmltrain.k8s.client.objects import Object

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:{_SUBDOMAIN}/)?{_VALUE}"
_SET = rf" +(?:in|notin) *\( *{_VALUE}(?: *, *{_VALUE})* *\)"
_REQUIREMENT = rf"(?:! *{_KEY}|{_KEY}(?: *(?:==|=|!=)(?: *{_VALUE})?|{_SET})?)"
_SELECTOR = rf"{_REQUIREMENT}(?: *, *{_REQUIREMENT})*"
_WORKLOAD = rf"[A-Za-z][A-Za-z0-9.-]*/{_SUBDOMAIN}"
_IMAGE = r"[A-Za-z0-9][-A-Za-z0-9_.:/@]{0,511}"


def _matching(pattern: str, expected: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, given := text(value).strip()):
            raise ValueError(expected)
        return given

    return convert


Image = Annotated[str, _matching(_IMAGE, 'an image, such as "busybox:1.37.0"')]
Namespace = Annotated[str, _matching(_DNS_LABEL, "a name of lower-case letters, digits and hyphens")]
LabelValue = Annotated[
    str, _matching(_VALUE, "a name of up to 63 letters, digits, hyphens, dots and underscores")
]
Selector = Annotated[str, _matching(_SELECTOR, 'a label selector such as "app=trainer,tier in (a,b)"')]
WorkloadName = Annotated[str, _matching(_WORKLOAD, 'KIND/NAME, such as "jobset/llm-7b"')]


def selector_text(selector: Object) -> str:
    """The text form of a LabelSelector that the API server has accepted."""
    forms = {"In": "{0} in ({1})", "NotIn": "{0} notin ({1})", "Exists": "{0}", "DoesNotExist": "!{0}"}
    equalities = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    expressions = [
        forms[rule["operator"]].format(rule["key"], ",".join(rule.get("values") or []))
        for rule in selector.get("matchExpressions") or []
    ]
    return ",".join(equalities + expressions)
