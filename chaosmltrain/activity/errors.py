"""What users read: the console's logger, and errors, which entry points turn into `ActivityFailed`."""

import logging

logger = logging.getLogger("chaostoolkit.mltrain")


class Problem(Exception):
    """A wrong argument, a refusal or an unreachable service, told in one sentence."""


class Missing(Problem):
    """Something that is not there yet, and that a caller may choose to wait for."""
