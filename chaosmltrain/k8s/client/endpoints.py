"""Choose the cluster to talk to. The keys are chaosk8s's, with TLS verified unless it is turned off."""

import base64
import os
import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import checked
from chaosmltrain.activity.errors import Problem
from chaosmltrain.gcp.gke_access import gke_connection


@dataclass(frozen=True)
class Endpoint:
    host: str
    # How it was chosen, for messages.
    origin: str
    # False for whatever a kubeconfig or the surrounding pod happens to point at.
    explicit: bool
    tls: ssl.SSLContext = field(repr=False)
    # The Authorization header, fresh at each call.
    authorization: Callable[[], str | None] = field(repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)


def choose_endpoint(access: Access) -> Endpoint:
    """A GKE cluster by name, else an explicit host, else a kubeconfig, else the cluster around this pod."""
    if gke := gke_connection(access):

        def bearer() -> str | None:
            token = gke.token()
            return f"Bearer {token}" if token else None

        return Endpoint(_url(gke.host), "`gcp_gke_cluster_name`", True, _tls(ca_pem=gke.ca_pem), bearer)
    if host := _key(access, "HOST"):
        return _from_host(access, host)
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [file for path in paths.split(os.pathsep) if os.path.isfile(file := os.path.expanduser(path))]
    context = _key(access, "CONTEXT")
    if files:
        return _from_kubeconfig(os.pathsep.join(files), context)
    if context:
        raise Problem(f"KUBERNETES_CONTEXT is {context!r}, but there is no kubeconfig at {paths}.")
    if os.environ.get("CHAOSTOOLKIT_IN_POD") == "true":
        return _from_pod()
    raise Problem(
        f"No Kubernetes cluster is named: there is no kubeconfig at {paths}, and none of "
        "`gcp_gke_cluster_name`, KUBERNETES_HOST and CHAOSTOOLKIT_IN_POD=true is set."
    )


def _key(access: Access, suffix: str) -> str | None:
    value = access.secret(f"KUBERNETES_{suffix}", f"KUBERNETES_{suffix}")
    return None if value is None else str(value).strip()


def _url(host: str) -> str:
    url = host if "://" in host else f"https://{host}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[@?#\s]", url):
        raise Problem("The cluster's address must be like https://HOST:PORT, with no credentials in it.")
    return url.rstrip("/")


def _tls(
    verify: bool = True,
    ca_file: str | None = None,
    ca_pem: str | None = None,
    cert_file: str | None = None,
    key_file: str | None = None,
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file, cadata=ca_pem)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")
    except (OSError, ValueError) as error:
        raise Problem(f"Cannot load the cluster's CA or client certificate: {error}.") from None
    # Python 3.13 demands extensions that the authorities of older clusters lack, and kubectl does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _from_host(access: Access, host: str) -> Endpoint:
    header = None
    if token := _key(access, "API_KEY"):
        header = f"{_key(access, 'API_KEY_PREFIX') or 'Bearer'} {token}"
    elif user := _key(access, "USERNAME"):
        header = "Basic " + base64.b64encode(f"{user}:{_key(access, 'PASSWORD') or ''}".encode()).decode()
    tls = _tls(
        verify=checked("KUBERNETES_VERIFY_SSL", bool, _key(access, "VERIFY_SSL") or True),
        ca_file=_key(access, "CA_CERT_FILE"),
        cert_file=_key(access, "CERT_FILE"),
        key_file=_key(access, "KEY_FILE"),
    )
    return Endpoint(_url(host), "KUBERNETES_HOST", True, tls, lambda: header)


def _from_kubeconfig(files: str, context: str | None) -> Endpoint:
    from kubernetes import config

    load_kube_config: Any = config.load_kube_config
    origin = f"context {context} of {files}" if context else files
    return _loaded(
        lambda settings: load_kube_config(files, context, settings, persist_config=False),
        origin,
        bool(context),
    )


def _from_pod() -> Endpoint:
    from kubernetes.config import load_incluster_config

    return _loaded(load_incluster_config, "this pod's service account", False)


def _loaded(load: Callable[[Any], None], origin: str, explicit: bool) -> Endpoint:
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException

    # Our own settings: chaosk8s changes the client's shared ones, and turns their TLS checks off.
    settings = Configuration()
    settings.proxy = None
    try:
        load(settings)
    except Exception as error:
        # A parser's message quotes the file, which holds credentials.
        detail = str(error).rstrip(".") if isinstance(error, ConfigException) else type(error).__name__
        raise Problem(f"Cannot load {origin}: {detail}.") from None
    refreshing = threading.Lock()

    def authorization() -> str | None:
        with refreshing:
            if settings.refresh_api_key_hook:
                settings.refresh_api_key_hook(settings)
            # The key's name depends on the client's version.
            header: str | None = settings.api_key.get("BearerToken") or settings.api_key.get("authorization")
        return header and header.strip()

    tls = _tls(settings.verify_ssl, settings.ssl_ca_cert, None, settings.cert_file, settings.key_file)
    return Endpoint(
        _url(settings.host), origin, explicit, tls, authorization, settings.tls_server_name, settings.proxy
    )
