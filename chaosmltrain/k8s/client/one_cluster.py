"""Before an experiment starts: do its chaosk8s activities reach the same cluster as ours?"""

from typing import Any

from chaoslib import substitute
from chaoslib.activity import get_all_activities_in_experiment

from chaosmltrain.activity.access import Access, Configuration, Secrets
from chaosmltrain.k8s.client.endpoints import named_endpoint, require_same_for_chaosk8s


def require_one_cluster(experiment: dict[str, Any], configuration: Configuration, secrets: Secrets) -> None:
    """An activity sees only the secrets that it lists, and cannot tell that another lists others."""
    ours: dict[str, Access] = {}
    theirs: dict[str, Access] = {}
    for activity in get_all_activities_in_experiment(experiment):
        provider = activity.get("provider", {})
        module, scopes = provider.get("module", ""), provider.get("secrets", ())
        given = {key: value for scope in scopes for key, value in (secrets or {}).get(scope, {}).items()}
        if module.startswith("chaosk8s."):
            theirs[repr(given)] = Access(secrets=given)
        elif module.startswith(("chaosmltrain.k8s.", "chaosmltrain.gke.")) or (
            module.startswith("chaosmltrain.")
            and "k8s://" in str(substitute(provider.get("arguments"), configuration, secrets))
        ):
            ours[repr(given)] = Access(configuration, given)
    for endpoint in map(named_endpoint, ours.values() if theirs else ()):
        for access in theirs.values():
            require_same_for_chaosk8s(endpoint, access)
