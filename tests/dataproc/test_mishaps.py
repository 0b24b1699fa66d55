"""Errors on the way, and the undo after each."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from chaoslib.exceptions import ActivityFailed

from chaosmltrain.dataproc.actions import decommission_workers
from chaosmltrain.dataproc.probes import cluster_health
from chaosmltrain.faults.actions import undo_faults
from chaosmltrain.runs.current import current_run
from chaosmltrain.training.probes import loss_continuity
from tests.dataproc.common import FIRST, LAST, assert_as_found, put
from tests.support.google.dataproc_cluster import SECONDARY
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("message", "sentence"),
    [("Denied.", "needs dataproc.clusters.update"), ("Quota 'Requests' exceeded.", "a quota is used up")],
)
def test_a_refused_update_leaves_nothing_to_undo(dataproc, on, message, sentence):
    policy = dataproc.add_policy()
    dataproc.fail("PATCH", 403, message=message)
    with pytest.raises(ActivityFailed, match=sentence):
        on(decommission_workers, "train")
    assert_as_found(dataproc, policy)
    assert not dataproc.operations


def test_503_429_and_a_lost_reply_make_one_shrink(dataproc, on):
    dataproc.lose_reply("PATCH")
    dataproc.fail("PATCH", 503)
    dataproc.fail("GET .*/clusters/", 429)
    assert on(decommission_workers, "train", job="fit")["hit"]
    assert (len(dataproc.changes), len(dataproc.operations), dataproc.size()) == (3, 1, 1)
    dataproc.fail("GET .*/operations/", 503)
    dataproc.lose_reply("PATCH")
    undo_faults()
    assert_as_found(dataproc)


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["", FIRST])
def test_a_drain_whose_every_reply_was_lost_is_found_and_cancelled(dataproc, on, workers):
    dataproc.lose_reply("PATCH|:repair", times=6)
    with pytest.raises(ActivityFailed, match="could not be reached"):
        on(decommission_workers, "train", workers=workers, grace_period="1h")
    assert_as_found(dataproc)
    assert dataproc.running(SECONDARY) == [FIRST, LAST]


@pytest.mark.slow
def test_a_request_that_arrives_after_the_undo_began_is_undone_too(dataproc, on):
    dataproc.fail("PATCH", 503, times=6)
    with ThreadPoolExecutor() as pool:
        fault = pool.submit(on, decommission_workers, "train", grace_period="1h")
        until(lambda: len(dataproc.changes) == 6)
        looks = len(dataproc.calls("GET"))
        until(lambda: fault.done() or len(dataproc.calls("GET")) > looks + 2)
        dataproc.answer(dataproc.changes[0])
        with pytest.raises(ActivityFailed, match="HTTP 503"):
            fault.result()
    assert_as_found(dataproc)


def test_a_failed_drivers_late_output_is_not_taken_for_training_that_carried_on(dataproc, on, gcs):
    def write(first, last):
        lines = (f"step={step} loss={1 + step * 7 % 11 / 100}\n" for step in range(first, last + 1))
        gcs.put(f"{dataproc.job.output}.000000000", "".join(lines))

    log = "dataproc://ml-project/us-central1/fit"
    write(1, 100)
    on(decommission_workers, "train", job="fit", log=log)
    write(1, 200)
    dataproc.job.enter("ATTEMPT_FAILURE")
    dataproc.job.begin_attempt()
    assert on(loss_continuity, log, timeout=0)["status"] != "pass"
    write(1, 60)
    assert on(loss_continuity, log, timeout=0)["cause"] == "restarted_from_scratch"
    undo_faults()


@pytest.mark.parametrize("kind", ["detach", "shrink"])
def test_an_operation_that_ends_in_an_error_fails_the_fault(dataproc, on, kind):
    policy = dataproc.add_policy()
    dataproc.fail_operation(kind, "The agent did not answer.")
    with pytest.raises(ActivityFailed, match="failed: The agent did not answer"):
        on(decommission_workers, "train")
    assert_as_found(dataproc, policy)


def test_a_success_that_removed_nobody_fails_the_fault(dataproc, on):
    dataproc.fail_operation("shrink", None)
    with pytest.raises(ActivityFailed, match=r"only 0 of 1 secondary worker had gone|Gave up"):
        on(decommission_workers, "train", timeout=1)
    assert_as_found(dataproc)


def test_health_fails_while_a_fault_that_missed_cannot_give_its_worker_back(dataproc, on):
    dataproc.job.hosts = lambda: ["train-w-0", LAST]
    answer = dataproc.answer

    def refuse_the_return(request):
        reply = answer(request)
        if request.method == "PATCH" and len(dataproc.changes) == 1:
            dataproc.fail("PATCH", 403)
        return reply

    dataproc.answer = refuse_the_return
    with pytest.raises(ActivityFailed, match="missed the training"):
        on(decommission_workers, "train", job="fit", duration=60)
    health = on(cluster_health, "train")
    assert (health["status"], health["secondary_target"]) == ("fail", 1)
    assert "yet to give back" in health["reason"]
    undo_faults()
    assert_as_found(dataproc)


def test_a_cluster_that_only_its_owner_can_mend_is_described(dataproc, on):
    policy = dataproc.add_policy()
    dataproc.fail_operation("shrink", state="ERROR_DUE_TO_UPDATE")
    with pytest.raises(ActivityFailed, match="Internal error"):
        on(decommission_workers, "train")
    left = "ERROR_DUE_TO_UPDATE .* only its owner.*set to 2 secondary workers and had 2.*steady is detached"
    with pytest.raises(ActivityFailed, match=left):
        undo_faults()
    dataproc.state = "RUNNING"
    undo_faults()
    assert_as_found(dataproc, policy)


def test_a_failed_return_still_attaches_the_policy_and_can_be_tried_again(dataproc, on):
    policy = dataproc.add_policy()
    on(decommission_workers, "train")
    dataproc.fail_operation("grow", "Insufficient 'CPUS' quota.")
    with pytest.raises(
        ActivityFailed, match=r"CPUS.*set to 1 secondary worker and had 2.*steady is attached"
    ):
        undo_faults()
    undo_faults()
    assert_as_found(dataproc, policy)


def test_the_undo_is_not_done_until_the_workers_run_and_have_joined_yarn(dataproc, on):
    on(decommission_workers, "train")
    (change,) = current_run().pending
    with ThreadPoolExecutor() as pool, dataproc.compute.holding("STAGING"):
        undo = pool.submit(undo_faults)
        looks = len(dataproc.compute.calls("listManaged"))
        until(lambda: undo.done() or len(dataproc.compute.calls("listManaged")) > looks + 1)
        assert not change.undone
    assert_as_found(dataproc)

    on(decommission_workers, "train", restore_timeout=0)
    dataproc.group.resize(2)
    dataproc.compute.settle()
    dataproc.metrics["yarn-nodes-active"] = 3
    with pytest.raises(ActivityFailed, match="only 3 of 4 YARN nodes active"):
        undo_faults()
    dataproc.metrics.clear()
    undo_faults()


@pytest.mark.parametrize(
    "meddle",
    [put(uuid="another"), put(state=None), lambda d: d.add_policy("new"), lambda d: d.group.resize(5)],
)
def test_the_undo_leaves_alone_what_the_owner_changed_since(dataproc, on, meddle):
    on(decommission_workers, "train")
    meddle(dataproc)
    undo_faults()
    assert len(dataproc.changes) == 1
