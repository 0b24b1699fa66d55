"""Google's clients, over REST, at Google's endpoint or the configured one."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from chaosmltrain.activity.access import Access
from chaosmltrain.gcp.credentials import credentials
from chaosmltrain.gcp.settings import Service, endpoint

_Client = TypeVar("_Client")


def base_url(access: Access, service: Service, region: str | None = None) -> str:
    """Give `region` for a service with regional endpoints, as Dataproc has."""
    prefix = f"{region}-" if region and region != "global" else ""
    return endpoint(access, service) or f"https://{prefix}{service}.googleapis.com"


def client(
    kind: Callable[..., _Client], service: Service, access: Access, region: str | None = None
) -> _Client:
    """A generated client such as `compute_v1.InstancesClient`. Import its module inside the caller."""
    made: _Client = _client(kind, base_url(access, service, region), credentials(access, service))
    return made


@functools.lru_cache(maxsize=32)
def _client(kind: Callable[..., Any], url: str, identity: Any) -> Any:
    return kind(transport="rest", credentials=identity, client_options={"api_endpoint": url})


def session(access: Access, service: Service) -> Any:
    """An authorised `requests` session, for a method that the generated client lacks."""
    from google.auth.transport.requests import AuthorizedSession

    make: Any = AuthorizedSession
    return make(credentials(access, service))
