"""Keep secrets and control characters out of whatever is shown."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from chaosmltrain.activity.results import mapping
from chaosmltrain.review.journal import text

HIDDEN = "***"
# Hiding "1" or "true" wherever it occurs would hide the report, not the secret.
_SHORTEST = 4
_FLAGS = ("true", "false", "none")
_SECRET_NAME = re.compile(
    r"(password|passwd|secret|token|api_?key|private_key|authorization)$", re.IGNORECASE
)
# The verdict depends on these, and none is free text.
_VOCABULARY = frozenset(
    ("cause", "dry", "end", "func", "module", "start", "state", "status", "strategy", "tolerance", "type")
)
_TERM = re.compile(r"[\w.:+-]*", re.ASCII)
_MESSAGES = ("description", "error", "note", "reason", "title")
# For secrets that the journal holds without saying so.
_CREDENTIALS = re.compile(
    r"(?P<kept>://[^\s/:@]{0,200}:(?=[^\s/@]{1,500}@)|\bBearer\s+(?=\S{8})"
    r"|(?:password|secret|token|api_?key|signature|\bsig)=)[^\s&@'\"]+",
    re.IGNORECASE,
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")


def printable(words: str) -> str:
    """One line that is safe in a terminal and valid in XML."""
    return words if words.isprintable() else _UNPRINTABLE.sub(" ", _ESCAPES.sub("", words)).strip()


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        wanted = [s for s in spellings if len(s) >= _SHORTEST and s.lower() not in _FLAGS]
        self._secrets = sorted(wanted, key=len, reverse=True)

    def hide(self, words: str) -> str:
        for secret in self._secrets:
            words = words.replace(secret, HIDDEN)
        return _CREDENTIALS.sub(rf"\g<kept>{HIDDEN}", words)

    def hide_in_messages(self, value: Any) -> None:
        """Change, in place, the texts of a live journal that a report shows. Data stays as it is."""
        if isinstance(value, list) and self._secrets:
            for item in value:
                self.hide_in_messages(item)
        for key, item in mapping(value).items() if self._secrets else ():
            if key in _MESSAGES and isinstance(item, str):
                value[key] = self.hide(item)
            elif key == "exception" and isinstance(item, list):
                value[key] = [self.hide(str(line)) for line in item]
            else:
                self.hide_in_messages(item)

    def clean(self, value: Any, key: str = "") -> Any:
        """A copy of JSON data whose every text is printable and holds no secret."""
        if isinstance(value, str):
            return value if key in _VOCABULARY and _TERM.fullmatch(value) else printable(self.hide(value))
        if isinstance(value, dict):
            return {printable(str(name)): self.clean(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [item if type(item) in (float, int) else self.clean(item, key) for item in value]
        return value


def secrets_in(experiment: Any) -> Iterator[str]:
    """Inline secrets, those that the runner copies beside dynamic configuration, and named variables."""
    if isinstance(experiment, list):
        for item in experiment:
            yield from secrets_in(item)
    for name, item in mapping(experiment).items():
        # Under `secrets`, a list only names groups.
        if (name == "secrets" and isinstance(item, dict)) or _SECRET_NAME.search(str(name)):
            yield from (secret for secret in values_of(item) if not secret.startswith("${"))
        else:
            yield from secrets_in(item)


def values_of(secrets: Any) -> Iterator[str]:
    if isinstance(secrets, dict) and secrets.get("type") in ("env", "vault"):
        yield os.environ.get(text(secrets.get("key")).encode(errors="replace").decode(), "")
        yield text(secrets.get("default"))
    elif isinstance(secrets, dict | list):
        for item in secrets.values() if isinstance(secrets, dict) else secrets:
            yield from values_of(item)
    elif secrets is not None:
        yield str(secrets)


def _spellings(secret: str) -> set[str]:
    """As an error message might quote it."""
    if len(secret) < _SHORTEST:
        return set()
    raw = secret.encode(errors="replace")
    escaped = {json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(raw, safe=""), quote_plus(raw)}
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= 4 * _SHORTEST}
    return {secret, secret.strip(), base64.b64encode(raw).decode(), *escaped, *lines}
