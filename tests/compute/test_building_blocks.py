"""What the actions, GKE and Dataproc are built on."""

import pytest

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.api import await_zone_operation
from chaosmltrain.compute.groups import GroupRef, read_group, read_members, resize_group
from chaosmltrain.compute.instances import VmRef, read_vms
from chaosmltrain.compute.power import preempt_vms
from tools.compute_live import check


def read(access, *vms):
    return list(read_vms(access, [VmRef.parse(vm.provider_id) for vm in vms]).values())


def test_a_thousand_vms_are_read_in_two_pages(compute, access):
    group = GroupRef.parse(compute.add_group("pool", 1000).url)
    compute.add_vm("other")
    members = read_members(access, group)
    vms = read_vms(access, [member.ref for member in members[1:]])
    assert len(vms) == 999
    assert members[0].ref not in vms
    assert len(compute.requests) == 4


def test_a_later_page_is_retried(compute, access):
    vms = [compute.add_vm(name) for name in ("a", "b", "c")]
    compute.page_size = 1
    answer = compute.answer

    def fail_the_second_page(request):
        if len(compute.requests) == 1:
            compute.fail("GET", 503)
        return answer(request)

    compute.answer = fail_the_second_page
    assert [vm.name for vm in read(access, *vms)] == ["a", "b", "c"]
    assert len(compute.requests) == 4


@pytest.mark.parametrize("keeps_ids", [False, True])
def test_a_preemption_is_seen_though_the_group_undoes_it_at_once(compute, access, keeps_ids):
    victim, spared = compute.add_group("pool", 2, spot=True, keeps_ids=keeps_ids).members
    compute.lose_reply("simulateMaintenanceEvent")
    preempt_vms(access, read(access, victim), Deadline(60))
    compute.settle()
    assert (victim.boots, spared.boots) == (2, 1)


def test_a_finished_operation_is_not_a_preemption(compute, access):
    vm = compute.add_vm("a", preemptible=True)
    with (
        compute.holding("STOPPING"),
        pytest.raises(Problem, match=r"Gave up.*preemption of a \(it is STOPPING\)"),
    ):
        preempt_vms(access, read(access, vm), Deadline(0.2))


def test_a_vm_that_would_migrate_is_refused_before_any_other_is_touched(compute, access):
    vms = compute.add_vm("a", spot=True), compute.add_vm("b")
    with pytest.raises(Problem, match=r"b is neither Spot nor preemptible.*live-migrate"):
        preempt_vms(access, read(access, *vms), Deadline(60))
    assert not compute.calls("POST")


def test_a_resize_is_done_before_the_members_change(compute, access):
    ref = GroupRef.parse(compute.add_group("pool", 1).url)
    with compute.holding("CREATING"):
        await_zone_operation(access, resize_group(access, ref, 2), Deadline(60))
        group = read_group(access, ref)
        assert (group.target_size, group.stable, group.actions) == (2, False, {"creating": 1})
        assert [member.ready for member in read_members(access, ref)] == [True, False]
    await_zone_operation(access, resize_group(access, ref, 0), Deadline(60))
    compute.settle()
    assert read_members(access, ref) == []


def test_a_regional_group_has_members_in_several_zones(compute, access):
    zones = ["us-central1-a", "us-central1-b"]
    ref = GroupRef.parse(compute.add_group("pool", 2, zones=zones, paginated=False).url)
    assert read_group(access, ref).target_size == 2
    assert [
        vm.ref.zone for vm in read_vms(access, [m.ref for m in read_members(access, ref)]).values()
    ] == zones
    with pytest.raises(Missing, match="group pool: it was not found"):
        read_group(access, GroupRef(ref.project, zones[0], "pool"))


def test_the_stand_in_makes_the_assumptions_that_the_live_check_tests(compute, configuration):
    compute.add_vm("spare", spot=True, labels={"use": "drill"})
    compute.add_group("spares", 1, spot=True)
    assert [held for _, held in check(configuration, "spare", "spares")] == [True] * 14
