"""Read VMs, many in one call."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.compute.api import paged

NAME = r"[a-z0-9][-a-z0-9]*"
PROJECT = r"[a-z0-9][-a-z0-9.:]*"
_URL = re.compile(rf"(?:.*/)?projects/({PROJECT})/zones/({NAME})/instances/({NAME})")
_PROVIDER_ID = re.compile(rf"gce://({PROJECT})/({NAME})/({NAME})")
_TPU_TYPE = re.compile(r"(ct|tpu)\d")
_LONGEST_FILTER = 1500

OFF = ("TERMINATED", "STOPPED")
GOING_DOWN = ("PENDING_STOP", "STOPPING")
COMING_UP = ("PENDING", "PROVISIONING", "STAGING")


@dataclass(frozen=True, order=True)
class VmRef:
    project: str
    zone: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "VmRef":
        """From a VM's URL, whole or from `projects/` on, or a Kubernetes node's `gce://` provider id."""
        found = _URL.fullmatch(text) or _PROVIDER_ID.fullmatch(text)
        if not found:
            raise Problem(f"{text!r} does not name a Compute Engine VM.")
        return cls(*found.groups())

    @property
    def request(self) -> dict[str, str]:
        return {"project": self.project, "zone": self.zone, "instance": self.name}


@dataclass(frozen=True)
class Vm:
    """What we need of an instance. Its metadata, which often holds secrets, is left behind."""

    ref: VmRef
    id: str
    status: str
    last_start: str
    last_stop: str
    labels: Mapping[str, str]
    addresses: tuple[str, ...]
    # Spot or preemptible: the only VMs that a maintenance event preempts.
    preemptible: bool
    live_migrates: bool
    deleted_on_preemption: bool
    local_ssd: bool
    needs_key_to_start: bool
    tpu: bool
    # The path of the managed group that made it. The group may have abandoned it since.
    created_by: str | None
    # Such as ("worker", 1), if its metadata holds a TF_CONFIG.
    tensorflow_task: tuple[str, int] | None

    @property
    def name(self) -> str:
        return self.ref.name


def _vm(project: str, zone: str, instance: Any) -> Vm:
    scheduling = instance.scheduling
    preemptible = scheduling.preemptible or scheduling.provisioning_model == "SPOT"
    creator = next((item.value for item in instance.metadata.items if item.key == "created-by"), "")
    keys = [disk.disk_encryption_key for disk in instance.disks]
    return Vm(
        VmRef(project, zone, instance.name),
        id=str(instance.id),
        status=instance.status,
        last_start=instance.last_start_timestamp,
        last_stop=instance.last_stop_timestamp,
        labels=dict(instance.labels),
        addresses=tuple(card.network_i_p for card in instance.network_interfaces if card.network_i_p),
        preemptible=preemptible,
        live_migrates=not preemptible and scheduling.on_host_maintenance != "TERMINATE",
        deleted_on_preemption=preemptible and scheduling.instance_termination_action == "DELETE",
        local_ssd=any(disk.type_ == "SCRATCH" for disk in instance.disks),
        needs_key_to_start=any(key.sha256 and not key.kms_key_name for key in keys),
        tpu=bool(_TPU_TYPE.match(instance.machine_type.rpartition("/")[2])),
        created_by=creator if "/instanceGroupManagers/" in creator else None,
        tensorflow_task=_tensorflow_task(instance.metadata.items),
    )


def _tensorflow_task(metadata: Any) -> tuple[str, int] | None:
    for item in metadata:
        if item.key.upper().replace("-", "_") == "TF_CONFIG":
            with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                task = json.loads(item.value)["task"]
                return str(task["type"]), int(task["index"])
    return None


def list_vms(access: Access, project: str, zone: str, expression: str) -> list[Vm]:
    """The VMs of a zone that match a filter, which must be built from validated parts only."""
    request = {"project": project, "zone": zone, "filter": expression}
    what = f"list the VMs of {project} in {zone}"
    found = paged(access, "Instances.list", request, what, "compute.instances.list")
    return [_vm(project, zone, instance) for instance in found]


def read_vms(access: Access, refs: Iterable[VmRef]) -> dict[VmRef, Vm]:
    """One paged call for each zone. A VM that does not exist is left out."""
    wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
    for ref in refs:
        if not re.fullmatch(NAME, ref.name):
            raise Problem(f"{ref.name!r} is not the name of a VM.")
        wanted[ref.project, ref.zone].add(ref.name)
    found = {}
    for (project, zone), names in wanted.items():
        pattern = "|".join(sorted(names))
        if len(pattern) > _LONGEST_FILTER:
            pattern = os.path.commonprefix(list(names)) + ".*"  # noqa: RUF071
        listed = list_vms(access, project, zone, f'name eq "({pattern})"')
        found.update({vm.ref: vm for vm in listed if vm.name in names})
    return found


def why_not_preemptible(vm: Vm) -> str | None:
    """A clause such as "a is ...", or None if a maintenance event would really preempt the VM."""
    if vm.preemptible:
        return None
    outcome = "only live-migrate it" if vm.live_migrates else "be host maintenance, not a preemption"
    return f"{vm.name} is neither Spot nor preemptible, so the event would {outcome}"


def went_down(before: Vm, now: Vm | None) -> bool:
    """Is the boot that `before` saw over? A group may have brought the VM back between two looks."""
    if now is None or now.id != before.id or now.last_start != before.last_start:
        return True
    return now.status in OFF + COMING_UP or (now.status == "RUNNING" and now.last_stop != before.last_stop)
