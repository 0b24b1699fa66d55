"""Google credentials, from chaosgcp's secret keys and in its order. Messages never quote a key."""

import functools
import json
import os
import pkgutil
from pathlib import Path
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.gcp.settings import Service, is_anonymous

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"]
_LOADERS = {
    "service_account": "google.oauth2.service_account:Credentials.from_service_account_info",
    "authorized_user": "google.oauth2.credentials:Credentials.from_authorized_user_info",
    "external_account": "google.auth.identity_pool:Credentials.from_info",
    "external_account_authorized_user": "google.auth.external_account_authorized_user:Credentials.from_info",
    "impersonated_service_account": (
        "google.auth.impersonated_credentials:Credentials.from_impersonated_service_account_info"
    ),
}
# Federation files whose `credential_source` has one of these keys need a class of their own.
_FEDERATION_LOADERS = {
    "environment_id": "google.auth.aws:Credentials.from_info",
    "executable": "google.auth.pluggable:Credentials.from_info",
}


def credentials(access: Access, service: Service | None = None) -> Any:
    """The same object for the same key, so that its token is reused until it expires."""
    if is_anonymous(access, service):
        return _anonymous()
    file = access.secret("service_account_file", "GOOGLE_APPLICATION_CREDENTIALS")
    if file := file or os.environ.get("GCP_APPLICATION_CREDENTIALS"):
        try:
            return _from_json(Path(file).expanduser().read_bytes(), "The credentials file")
        except (OSError, TypeError, ValueError) as error:
            # The setting is not shown: people put the key itself there by mistake.
            why = getattr(error, "strerror", None) or "it is not a path"
            raise Problem(f"Cannot read the credentials file (`service_account_file`): {why}.") from None
    if info := access.secret("service_account_info"):
        content = info if isinstance(info, str) else json.dumps(info)
        return _from_json(content.encode(), "`service_account_info`")
    return _default()


@functools.cache
def _anonymous() -> Any:
    return pkgutil.resolve_name("google.auth.credentials:AnonymousCredentials")()


@functools.cache
def _from_json(content: bytes, source: str) -> Any:
    try:
        info = json.loads(content)
        kind = info.get("type", "service_account")
        special = [
            name for key, name in _FEDERATION_LOADERS.items() if key in info.get("credential_source", {})
        ]
        load = pkgutil.resolve_name(special[0] if special else _LOADERS[kind])
        # A user's token already has its scopes, and asking for others is refused.
        return load(info) if kind.endswith("authorized_user") else load(info, scopes=_SCOPES)
    except Exception as error:  # Each loader has errors of its own, and some quote their input.
        raise Problem(
            f"{source} holds no usable service account key or federation settings ({type(error).__name__})."
        ) from None


@functools.cache
def _default() -> Any:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    try:
        return google.auth.default(scopes=_SCOPES)[0]
    except DefaultCredentialsError:
        raise Problem(
            'No Google credentials were found: list "gcp" in the activity\'s `secrets` with a '
            "`service_account_file`, or set GOOGLE_APPLICATION_CREDENTIALS."
        ) from None
