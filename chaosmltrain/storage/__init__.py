"""List, stat and ranged read, wherever the files are."""

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.tables import JOB_OUTPUTS
from chaosmltrain.storage.base import Store
from chaosmltrain.storage.local import LocalStore


def open_store(location: str, access: Access) -> Store:
    scheme, remote, _ = location.partition("://")
    if not remote:
        return LocalStore()
    if scheme in JOB_OUTPUTS:
        output: Store = JOB_OUTPUTS.load(scheme)(location, access)
        return output
    if scheme == "gs":
        from chaosmltrain.storage.gcs import GcsStore

        return GcsStore(location, access)
    from chaosmltrain.storage.remote import FsspecStore

    return FsspecStore(location, access)
