"""Argument types for names and selectors. Nothing unchecked reaches a path or a selector."""

import re
from typing import Annotated, Any

from chaosmltrain.activity.arguments import text
from chaosmltrain.k8s.client.objects import Object

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:{_SUBDOMAIN}/)?{_VALUE}"
_SET = rf" +(?:in|notin) *\( *{_VALUE}(?: *, *{_VALUE})* *\)"
_REQUIREMENT = rf"(?:! *{_KEY}|{_KEY}(?: *(?:==|=|!=)(?: *{_VALUE})?|{_SET})?)"


def _matching(pattern: str, expected: str, value: Any) -> str:
    if not re.fullmatch(pattern, given := text(value).strip()):
        raise ValueError(expected)
    return given


def _namespace(value: Any) -> str:
    return _matching(_DNS_LABEL, "a name of lower-case letters, digits and hyphens", value)


def _label_value(value: Any) -> str:
    return _matching(_VALUE, "a name of up to 63 letters, digits, hyphens, dots and underscores", value)


def _selector(value: Any) -> str:
    expected = 'a label selector such as "app=trainer,tier in (a,b)"'
    return _matching(rf"{_REQUIREMENT}(?: *, *{_REQUIREMENT})*", expected, value)


def _workload(value: Any) -> str:
    return _matching(rf"[A-Za-z][A-Za-z0-9.-]*/{_SUBDOMAIN}", 'KIND/NAME, such as "jobset/llm-7b"', value)


def _image(value: Any) -> str:
    return _matching(r"[A-Za-z0-9][-A-Za-z0-9_.:/@]{0,511}", 'an image, such as "busybox:1.37.0"', value)


Image = Annotated[str, _image]
Namespace = Annotated[str, _namespace]
LabelValue = Annotated[str, _label_value]
Selector = Annotated[str, _selector]
WorkloadName = Annotated[str, _workload]


def selector_text(selector: Object) -> str:
    """The text form of a LabelSelector that the API server has accepted."""
    forms = {"In": "{0} in ({1})", "NotIn": "{0} notin ({1})", "Exists": "{0}", "DoesNotExist": "!{0}"}
    equalities = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    expressions = [
        forms[rule["operator"]].format(rule["key"], ",".join(rule.get("values") or []))
        for rule in selector.get("matchExpressions") or []
    ]
    return ",".join(equalities + expressions)
