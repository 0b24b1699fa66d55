"""Check on Google Cloud what the Compute Engine stand-in only assumes. It disrupts the VMs that you name."""

import argparse
import json
import logging
from collections.abc import Iterator
from typing import Any

import chaosmltrain
from chaosmltrain.activity.access import Access
from chaosmltrain.compute.actions import preempt_instances, reset_instances, stop_instances
from chaosmltrain.compute.api import find_operation
from chaosmltrain.compute.instances import Vm, VmRef, read_vms
from chaosmltrain.compute.probes import instance_group_health, instances_running
from chaosmltrain.runs.ledger import LEDGER_FILE


def check(configuration: dict[str, Any], name: str, group: str) -> Iterator[tuple[str, bool]]:
    """Each assumption, and whether it held."""
    access = Access(configuration)
    ref = VmRef(configuration["gcp_project_id"], configuration["gcp_zone"], name)

    def read() -> Vm:
        return read_vms(access, [ref])[ref]

    for action in (stop_instances, preempt_instances):
        with chaosmltrain.run() as run:
            action(name, configuration=configuration)
            off = read()
            (entry,) = json.loads((run.folder / LEDGER_FILE).read_bytes())["changes"][0]["data"]["vms"]
            found = find_operation(access, ref.project, ref.zone, entry["request_id"])
        yield f"{action.__name__} leaves the VM TERMINATED", off.status == "TERMINATED"
        yield "its start time stays while it is off", off.last_start == entry["last_start"]
        yield "its operation is found by the request id", found == entry["operation"]
        yield "the undo starts it", read().status == "RUNNING"
        yield "the start changes its start time", read().last_start != off.last_start
    with chaosmltrain.run():
        reset_instances(name, configuration=configuration)
    yield "a reset leaves it running", read().status == "RUNNING"
    labelled = instances_running(labels=dict(read().labels), at_least=1, configuration=configuration)
    yield "its labels find it", labelled["status"] == "pass"
    with chaosmltrain.run():
        (victim,) = preempt_instances(group=group, configuration=configuration)["instances"]
        health = instance_group_health(group, timeout="15m", configuration=configuration)
    yield "a member is known by its metadata", victim["restored_by"] == "group"
    yield "the group recreates it", health["status"] == "pass"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", required=True)
    parser.add_argument("--zone", required=True)
    parser.add_argument("--vm", required=True, help="a spare Spot VM with a label, in no group")
    parser.add_argument("--group", required=True, help="a spare managed group of Spot VMs")
    options = parser.parse_args()
    if not all(vars(options).values()):
        parser.error("the project, the zone, the VM and the group must all be named")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    configuration = {"gcp_project_id": options.project, "gcp_zone": options.zone}
    wrong = 0
    for assumption, held in check(configuration, options.vm, options.group):
        print(f"{'held ' if held else 'WRONG'}  {assumption}", flush=True)
        wrong += not held
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
