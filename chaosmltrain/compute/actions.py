"""Take Compute Engine VMs away from a training job."""

from chaosmltrain.activity.arguments import Count, Locations, Names, Percent, Regex, Seconds, Whole
from chaosmltrain.activity.results import Result
from chaosmltrain.compute.plan import Consent, Share, choose, plan
from chaosmltrain.compute.selection import Labels, select
from chaosmltrain.compute.strike import Proof, Strike
from chaosmltrain.faults.injection import Injection, fault_action

__all__ = ["preempt_instances", "reset_instances", "stop_instances"]


@fault_action
def stop_instances(
    injection: Injection,
    instances: Names | None = None,
    *,
    labels: Labels | None = None,
    group: str | None = None,
    project_id: str | None = None,
    zone: str | None = None,
    region: str | None = None,
    count: Count | None = None,
    percent: Percent | None = None,
    max_nodes: Count = 3,
    seed: Whole | None = None,
    duration: Seconds | None = None,
    discard_local_ssd: bool = False,
    allow_runner: bool = False,
    output: Locations | None = None,
    output_pattern: Regex | None = None,
    output_timeout: Seconds = 120,
    timeout: Seconds = 300,
    restore_timeout: Seconds = 600,
) -> Result:
    """Shut VMs down cleanly, and return once they are off, which must be within `timeout`.

    Choose them by one of `instances` (names or URLs), `labels` and `group` (a managed group's name or URL),
    in `project_id` and `zone`, or `region` for a regional group; these default to the configuration. Every
    named VM is hit, or else one running match. `count` or `percent` changes that, `max_nodes` caps a
    percentage, and `seed` makes the choice repeatable.

    The VMs are started again after `duration`, or else when the run is undone. A managed group's members are
    left to the group. Either way, the undo waits up to `restore_timeout` until they run. A VM with Local SSD
    needs `discard_local_ssd`, and the one that runs the experiment needs `allow_runner`.

    Compute Engine cannot tell what runs on a VM, so `hit` is null, and the run is inconclusive unless the
    log shows a restart or `allow_unconfirmed` is set. For a job that carries on, give `output`, its text
    output: `hit` is true if new text there names a victim, or matches `output_pattern`, within
    `output_timeout`; otherwise the fault fails.

    Returns `hit`, `named_in_output` and `instances`, each with `name`, `zone`, `id`, `group` and
    `restored_by` ("undo", "group", "itself" or null).
    """
    selection = select(injection.access, instances, labels, group, project_id, zone, region)
    vms = choose(selection, bool(instances), Share(count, percent, max_nodes, seed))
    victims = plan(injection.access, "stop", vms, Consent(allow_runner, discard_local_ssd))
    proof = Proof(output, output_pattern, output_timeout)
    return Strike(injection, "stop", victims, proof, timeout, duration, restore_timeout).run()


@fault_action
def preempt_instances(
    injection: Injection,
    instances: Names | None = None,
    *,
    labels: Labels | None = None,
    group: str | None = None,
    project_id: str | None = None,
    zone: str | None = None,
    region: str | None = None,
    count: Count | None = None,
    percent: Percent | None = None,
    max_nodes: Count = 3,
    seed: Whole | None = None,
    duration: Seconds | None = None,
    discard_local_ssd: bool = False,
    allow_deletion: bool = False,
    allow_runner: bool = False,
    output: Locations | None = None,
    output_pattern: Regex | None = None,
    output_timeout: Seconds = 120,
    timeout: Seconds = 300,
    restore_timeout: Seconds = 600,
) -> Result:
    """Really preempt Spot or preemptible VMs with a maintenance event, and wait until they are off.

    Any other VM is refused, since the event would not preempt it. One whose termination action is DELETE
    needs `allow_deletion`, unless a managed group recreates it. The other arguments are those of
    `stop_instances`.

    Returns `hit`, `named_in_output` and `instances`, as `stop_instances` does.
    """
    selection = select(injection.access, instances, labels, group, project_id, zone, region)
    vms = choose(selection, bool(instances), Share(count, percent, max_nodes, seed))
    victims = plan(injection.access, "preempt", vms, Consent(allow_runner, discard_local_ssd, allow_deletion))
    proof = Proof(output, output_pattern, output_timeout)
    return Strike(injection, "preempt", victims, proof, timeout, duration, restore_timeout).run()


@fault_action
def reset_instances(
    injection: Injection,
    instances: Names | None = None,
    *,
    labels: Labels | None = None,
    group: str | None = None,
    project_id: str | None = None,
    zone: str | None = None,
    region: str | None = None,
    count: Count | None = None,
    percent: Percent | None = None,
    max_nodes: Count = 3,
    seed: Whole | None = None,
    allow_runner: bool = False,
    output: Locations | None = None,
    output_pattern: Regex | None = None,
    output_timeout: Seconds = 120,
    timeout: Seconds = 300,
) -> Result:
    """Cut the power of VMs with no warning, as a host failure does. They boot again at once.

    Nothing is left to undo, but what the guest had not written to disk is lost. The arguments are those of
    `stop_instances`.

    Returns `hit`, `named_in_output` and `instances`, as `stop_instances` does.
    """
    selection = select(injection.access, instances, labels, group, project_id, zone, region)
    vms = choose(selection, bool(instances), Share(count, percent, max_nodes, seed))
    victims = plan(injection.access, "reset", vms, Consent(allow_runner))
    proof = Proof(output, output_pattern, output_timeout)
    return Strike(injection, "reset", victims, proof, timeout).run()
