"""Any other URL, through fsspec and the package that serves its scheme."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.storage.base import Entry, limited
from chaosmltrain.storage.globbing import glob_by_listing

_PACKAGES = {
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), "adlfs"),
    "hdfs": "pyarrow",
    "gcs": "gcsfs",
    "oci": "ocifs",
    "oss": "ossfs",
    "hf": "huggingface_hub",
}
# Each file system names these in its own way.
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "created")
_COLD_CLASSES = re.compile(r"(STANDARD|ONEZONE)_IA|GLACIER(_IR)?|(DEEP_)?ARCHIVE|COOL|COLD")
_S3_LIMITS = {"connect_timeout": 10, "read_timeout": 60, "retries": {"max_attempts": 2}}


def _options(scheme: str, access: Access) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if _PACKAGES.get(scheme) == "s3fs":  # The keys of chaosaws.
        region = access.setting("aws_region")
        named = {
            "key": access.secret("aws_access_key_id"),
            "secret": access.secret("aws_secret_access_key"),
            "token": access.secret("aws_session_token"),
            "client_kwargs": region and {"region_name": region},
            "config_kwargs": _S3_LIMITS,
        }
        options = {name: value for name, value in named.items() if value}
    for given in (access.setting("storage_options"), access.secret("storage_options")):
        if given is not None and not isinstance(given, Mapping):
            raise Problem("`storage_options` must be a mapping of fsspec options.")
        options.update(given or {})
    # A cached listing would hide every new checkpoint.
    return {**options, "use_listings_cache": False}


class FsspecStore:
    def __init__(self, location: str, access: Access) -> None:
        scheme = location.partition("://")[0]
        try:
            import fsspec

            self._files, inner = fsspec.url_to_fs(location, **_options(scheme, access))
        except ImportError as error:
            known = scheme in _PACKAGES or error.name == "fsspec"
            hint = f"pip install fsspec {_PACKAGES.get(scheme, '')}".strip() if known else f"{error}."
            raise Problem(f"{scheme}:// needs a package that is not installed: {hint}") from None
        except (ValueError, TypeError, OSError) as error:
            raise Problem(f"Cannot open {location}: {str(error).rstrip('.')}.") from None
        self._has_buckets = _PACKAGES.get(scheme) in ("s3fs", "adlfs", "gcsfs")
        if not inner.strip("/"):
            raise Problem(f"{location} names no bucket or folder.")

    def stat(self, path: str) -> Entry | None:
        try:
            with _explained(path):
                return _entry(path.rstrip("/"), self._files.info(self._inner(path)))
        except Missing:
            bucket = self._inner(path).partition("/")[0]
            with _explained(path):
                if self._has_buckets and not self._files.exists(bucket):
                    raise Problem(f"The bucket {bucket} does not exist.") from None
            return None

    def children(self, path: str) -> list[Entry]:
        with _explained(path):
            return self._entries(path, limited(self._files.ls(self._inner(path), detail=True), path))

    def walk(self, path: str) -> list[Entry]:
        with _explained(path):
            found = limited(self._files.find(self._inner(path), detail=True).values(), path)
        return [entry for entry in self._entries(path, found) if not entry.is_dir]

    glob = glob_by_listing

    def read(self, path: str, start: int, length: int) -> bytes:
        if length <= 0:
            return b""
        with _explained(path):
            try:
                return bytes(self._files.cat_file(self._inner(path), start=start, end=start + length))
            except OSError:
                if start >= self._files.size(self._inner(path)):  # A range past the end is refused.
                    return b""
                raise

    def _inner(self, path: str) -> str:
        return str(self._files._strip_protocol(path)).rstrip("/")

    def _entries(self, folder: str, infos: list[dict[str, Any]]) -> list[Entry]:
        start = len(self._inner(folder).strip("/"))
        named = {name: info for info in infos if (name := info["name"].lstrip("/")[start:].lstrip("/"))}
        return [_entry(f"{folder.rstrip('/')}/{name}", named[name]) for name in sorted(named)]


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"{path} does not exist.") from None
    except PermissionError as error:
        raise Problem(f"Permission to read {path} was denied: {str(error).rstrip('.')}.") from None
    except Problem:
        raise
    except Exception as error:  # Each file system lets its own client's exceptions through.
        raise Problem(f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}.") from None


def _entry(path: str, info: dict[str, Any]) -> Entry:
    if info["type"] == "directory" or path.endswith("/"):
        return Entry(path.rstrip("/"), is_dir=True)
    time = next((info[key] for key in _TIME_KEYS if info.get(key)), 0.0)
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    modified = time.timestamp() if isinstance(time, datetime) else float(time)
    tag = str(info.get("ETag") or info.get("etag") or "").strip('"')
    size = int(info.get("size") or 0)
    return Entry(
        path,
        is_dir=False,
        size=size,
        modified=modified,
        version=f"{tag}:{modified}:{size}",
        # S3's tag is the MD5 only of an object that was uploaded in one piece and not encrypted by KMS.
        checksums=(("etag", tag),) if re.fullmatch(r"[0-9a-f]{32}(-\d+)?", tag) else (),
        cold=bool(_COLD_CLASSES.fullmatch(str(info.get("StorageClass") or info.get("blob_tier")).upper())),
    )
