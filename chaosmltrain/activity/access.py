"""The experiment's configuration and secrets, carried together to whatever opens a connection."""

import os
from collections.abc import Mapping
from typing import Any

Configuration = Mapping[str, Any] | None
Secrets = Mapping[str, Any] | None


class Access:
    """Lives in memory only: never write it to a log, a result or the ledger."""

    def __init__(self, configuration: Configuration = None, secrets: Secrets = None) -> None:
        self.configuration = dict(configuration or {})
        self.secrets = dict(secrets or {})

    def setting(self, key: str, variable: str | None = None) -> Any:
        """A configuration value, else an environment variable. Empty text counts as not set."""
        return _first_set(self.configuration.get(key), variable)

    def secret(self, key: str, variable: str | None = None) -> Any:
        """A secret, else an environment variable. Empty text counts as not set."""
        return _first_set(self.secrets.get(key), variable)


def _first_set(value: Any, variable: str | None) -> Any:
    if value is not None and value != "":
        return value
    return (os.environ.get(variable) or None) if variable else None
