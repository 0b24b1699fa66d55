"""Does a volume outlive its node?"""

import re
from typing import Literal, NamedTuple

from chaosmltrain.k8s.audit.model import Inventory, Subject
from chaosmltrain.k8s.client.objects import Object, dig

_NETWORK_SOURCES = {"nfs", "cephfs", "glusterfs", "iscsi", "rbd", "fc", "portworxVolume"}
_NETWORK_SOURCES |= {"gcePersistentDisk", "awsElasticBlockStore", "azureDisk", "azureFile"}
_LOCAL_DRIVERS = re.compile(r"local|hostpath|lvm|zfs|directpv")
_NETWORK_DRIVERS = re.compile(
    r"(pd|filestore|gcsfuse|parallelstore)\.csi\.storage\.gke\.io|csi\.aws\.com|(disk|file|blob)\.csi\.azure\.com"
    r"|gce-pd|aws-ebs|azure-(disk|file)|nfs|ceph|lustre|cinder|juicefs|weka"
)
# The classes that GKE, EKS and AKS come with.
_NETWORK_CLASSES = re.compile(r"(standard|premium|enterprise)-rw[ox]|gp[23](-csi)?|managed-csi.*|azurefile.*")


class Fate(NamedTuple):
    outcome: Literal["kept", "lost", "likely lost", "unknown"]
    # What the volume is, to follow "is on".
    what: str = ""


_KEPT = Fate("kept")


def fate_of(name: str, volume: Object, subject: Subject, inventory: Inventory) -> Fate:
    """`volume` is empty if the pod has none of that name."""
    for template in subject.document.at("spec", "volumeClaimTemplates").get([]):
        if dig(template, "metadata", "name") == name:
            return _claim(name, template, subject, inventory)
    if claim := dig(volume, "persistentVolumeClaim", "claimName"):
        if found := inventory.named(subject.document, "PersistentVolumeClaim", claim):
            return _claim(claim, found.content, subject, inventory)
        return Fate("unknown", f"the claim {claim}, which is not among what could be read")
    # A volume with no source is an emptyDir.
    if "emptyDir" in volume or set(volume) == {"name"}:
        return Fate("lost", f"the emptyDir {name}, which is deleted with the pod")
    if "ephemeral" in volume:
        return Fate("lost", f"the ephemeral volume {name}, whose claim is deleted with the pod")
    if "hostPath" in volume:
        return Fate("likely lost", f"the hostPath {name}, which is the node's disk unless all nodes share it")
    if _is_on_network(volume):
        return _KEPT
    return Fate("unknown", f"the volume {name}, whose storage is not known")


def _is_on_network(spec: Object) -> bool:
    return bool(_NETWORK_SOURCES & set(spec) or _NETWORK_DRIVERS.search(str(dig(spec, "csi", "driver"))))


def _claim(name: str, claim: Object, subject: Subject, inventory: Inventory) -> Fate:
    shared = "ReadWriteMany" in dig(claim, "spec", "accessModes", default=[])
    if bound := inventory.named(subject.document, "PersistentVolume", dig(claim, "spec", "volumeName")):
        spec = bound.at("spec").get({})
        pinned = re.search(r"hostname|/node(name)?'", str(spec.get("nodeAffinity")))
        if _is_on_network(spec):
            return _KEPT
        if pinned or "local" in spec:
            what = f"the claim {name}, whose volume is a node's own disk"
            return Fate("lost" if pinned else "likely lost", what)
        if "hostPath" in spec:
            what = f"the claim {name}, whose hostPath is the node's disk unless all nodes share it"
            return Fate("unknown" if shared else "likely lost", what)
    class_name = dig(claim, "spec", "storageClassName")
    storage_class = inventory.named(subject.document, "StorageClass", class_name)
    driver = str(storage_class.at("provisioner").get("")) if storage_class else ""
    if _NETWORK_DRIVERS.search(driver):
        return _KEPT
    if _LOCAL_DRIVERS.search(driver or str(class_name)):
        sign = "uses a node's own disk" if driver else "sounds local"
        return Fate("lost" if driver else "likely lost", f"the claim {name}, whose class {class_name} {sign}")
    if shared or (not driver and _NETWORK_CLASSES.fullmatch(str(class_name))):
        return _KEPT
    return Fate("unknown", f"the claim {name}, whose storage class does not show where its volumes are")
