"""Where this machine can read the checkpoints that a workload's manifest names."""

import os
import posixpath

from chaosmltrain.activity.messages import Problem
from chaosmltrain.k8s.audit.destinations import destinations
from chaosmltrain.k8s.audit.model import Inventory, Role, Subject
from chaosmltrain.k8s.audit.storage import mount_of, volume_of
from chaosmltrain.k8s.client.objects import Object, dig

_BUCKET_DRIVER = "gcsfuse.csi.storage.gke.io"


def readable_checkpoints(subject: Subject, inventory: Inventory) -> str:
    paths = [(role, each.path) for role in subject.roles for each in destinations(subject, role)]
    for role, path in paths:
        if "$" not in path and (place := path if "://" in path else _outside(path, role, subject, inventory)):
            return place
    seen = (
        f"saves in {paths[0][1]}, which this machine cannot read" if paths else "does not show where it saves"
    )
    raise Problem(
        f"{subject.document} {seen}: give `--checkpoints`, a bucket or a folder that is mounted here."
    )


def _outside(path: str, role: Role, subject: Subject, inventory: Inventory) -> str | None:
    if not ((mount := mount_of(role, path)) and (volume := volume_of(role, mount))):
        return None
    source: Object = volume.get()
    if claim := inventory.named(
        subject.document, "PersistentVolumeClaim", dig(source, "persistentVolumeClaim", "claimName")
    ):
        bound = inventory.named(subject.document, "PersistentVolume", claim.at("spec", "volumeName").get())
        source = bound.at("spec").get({}) if bound else {}
    inside = posixpath.join(mount.at("subPath").get(""), posixpath.relpath(path, mount.at("mountPath").get()))
    if dig(source, "csi", "driver") == _BUCKET_DRIVER:
        # A mount of one folder in the bucket would shift every path.
        bucket = dig(source, "csi", "volumeAttributes", "bucketName") or dig(source, "csi", "volumeHandle")
        return None if "only-dir" in str(source) else f"gs://{posixpath.normpath(f'{bucket}/{inside}')}"
    root = dig(source, "hostPath", "path") or dig(source, "nfs", "path")
    return place if root and os.path.isdir(place := posixpath.normpath(f"{root}/{inside}")) else None
