"""Google's clients, over REST, at Google's endpoint or the configured one."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.gcp.calls import ONCE, call
from chaosmltrain.gcp.credentials import credentials
from chaosmltrain.gcp.settings import Service, endpoint


def base_url(access: Access, service: Service, region: str | None = None) -> str:
    """Give `region` for a service with regional endpoints, as Dataproc has."""
    prefix = f"{region}-" if region and region != "global" else ""
    return endpoint(access, service) or f"https://{prefix}{service}.googleapis.com"


def client(kind: Callable[..., Any], service: Service, access: Access, region: str | None = None) -> Any:
    """A generated client such as `compute_v1.InstancesClient`. Import its module inside the caller."""
    return _client(kind, base_url(access, service, region), credentials(access, service))


@functools.lru_cache(maxsize=32)
def _client(kind: Callable[..., Any], url: str, identity: Any) -> Any:
    return kind(transport="rest", credentials=identity, client_options={"api_endpoint": url})


def ask(
    service: Service,
    access: Access,
    method: str,
    request: Any,
    what: str,
    permission: str,
    region: str | None = None,
) -> Any:
    """`call` a generated client's method, such as "Instances.list". Its library takes a second to import."""
    kind, name = method.split(".")
    made = client(pkgutil.resolve_name(f"google.cloud.{service}_v1:{kind}Client"), service, access, region)
    return call(what, lambda: getattr(made, name)(request, **ONCE), permission)
