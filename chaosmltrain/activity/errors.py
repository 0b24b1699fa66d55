"""Errors that users read. Entry points turn them into `ActivityFailed`."""


class Problem(Exception):
    """A wrong argument, a refusal or an unreachable service, told in one sentence."""


class Missing(Problem):
    """Something that is not there yet, and that a caller may choose to wait for."""
