"""Reach a GKE cluster by its name, with no kubeconfig and no gcloud."""

import base64
import re
import threading
from dataclasses import dataclass, field
from typing import Any, Literal

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import checked
from chaosmltrain.activity.messages import Problem
from chaosmltrain.gcp import settings
from chaosmltrain.gcp.calls import ONCE, call
from chaosmltrain.gcp.clients import client
from chaosmltrain.gcp.credentials import credentials

Route = Literal["auto", "public", "private", "dns"]

_PARENT = re.compile(r"projects/([^/]+)/(?:locations|zones)/([^/]+)(?:/clusters/([^/]+))?(?:/.*)?")
_refreshing = threading.Lock()


@dataclass(frozen=True)
class GkeConnection:
    host: str
    # None for the DNS endpoint, whose certificate the system's roots sign.
    ca_pem: str | None
    _credentials: Any = field(repr=False)

    def token(self) -> str | None:
        """Ask before every request: a token lasts about an hour. None when anonymous."""
        from google.auth.transport.requests import Request

        with _refreshing:
            if not self._credentials.valid:
                call(
                    "get a token for the cluster", lambda: self._credentials.refresh(Request()), "a valid key"
                )
            token: str | None = self._credentials.token
            return token


def cluster_path(access: Access) -> str | None:
    """`projects/P/locations/L/clusters/C`, or None if the configuration names no GKE cluster."""
    parent = _PARENT.fullmatch(str(access.setting("gcp_parent") or ""))
    project, location, name = parent.groups() if parent else (None, None, None)
    name = access.setting("gcp_gke_cluster_name") or name
    if name is None:
        return None
    # chaosgcp prefers the region too.
    location = location or access.setting("gcp_region") or access.setting("gcp_zone")
    if location is None:
        raise Problem("Set `gcp_region`, or `gcp_zone` for a zonal cluster, beside `gcp_gke_cluster_name`.")
    location = settings.resource_name("gcp_region", location)
    name = settings.resource_name("gcp_gke_cluster_name", name)
    return f"projects/{settings.project(access, project)}/locations/{location}/clusters/{name}"


def cluster_manager(access: Access) -> Any:
    from google.cloud import container_v1

    return client(container_v1.ClusterManagerClient, "container", access)


def get_cluster(path: str, access: Access) -> Any:
    return call(
        f"read the GKE cluster {path}",
        lambda: cluster_manager(access).get_cluster(name=path, **ONCE),
        "container.clusters.get",
    )


def gke_connection(access: Access) -> GkeConnection | None:
    """Each call reads the cluster from Google, so keep the answer."""
    path = cluster_path(access)
    if path is None:
        return None
    route = checked("gcp_gke_route", Route, access.setting("gcp_gke_route") or "auto")
    cluster = get_cluster(path, access)
    host = _hosts(cluster)[route]
    if not host:
        raise Problem(f"The GKE cluster {cluster.name} has no open endpoint for `gcp_gke_route` {route!r}.")
    by_dns = host.endswith(".gke.goog") or route == "dns"
    ca_pem = None if by_dns else base64.b64decode(cluster.master_auth.cluster_ca_certificate).decode()
    return GkeConnection(f"https://{host}", ca_pem, credentials(access))


def _hosts(cluster: Any) -> dict[str, str]:
    dns = cluster.control_plane_endpoints_config.dns_endpoint_config
    ip = cluster.control_plane_endpoints_config.ip_endpoints_config
    # The DNS name is always filled in, open or not.
    open_dns = dns.endpoint if dns.allow_external_traffic else ""
    private_only = "enable_public_endpoint" in ip and not ip.enable_public_endpoint
    return {
        "auto": open_dns if private_only and open_dns else cluster.endpoint,
        "public": ip.public_endpoint,
        "private": ip.private_endpoint,
        "dns": open_dns,
    }
