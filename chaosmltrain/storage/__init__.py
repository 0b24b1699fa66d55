"""List, stat and ranged read, wherever the files are."""

import pkgutil

from chaosmltrain.activity.access import Access
from chaosmltrain.storage.base import Store
from chaosmltrain.storage.local import LocalStore

# Each takes `(location, access)`. A job's output is a folder with one text file per process lifetime.
_SCHEMES = {
    "gs": "chaosmltrain.storage.gcs:GcsStore",
    "k8s": "chaosmltrain.k8s.workloads.logs:open_output",
    "dataproc": "chaosmltrain.dataproc.logs:open_output",
}
_OTHER_SCHEMES = "chaosmltrain.storage.remote:FsspecStore"


def open_store(location: str, access: Access) -> Store:
    scheme, remote, _ = location.partition("://")
    if not remote:
        return LocalStore()
    store: Store = pkgutil.resolve_name(_SCHEMES.get(scheme, _OTHER_SCHEMES))(location, access)
    return store
