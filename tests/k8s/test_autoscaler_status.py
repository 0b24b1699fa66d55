"""Statuses that a working controller does not leave for long, so the real cluster cannot show them."""

import pytest

from chaosmltrain.k8s.workloads.autoscalers import Target, judge_autoscaler

HEALTHY = {"AbleToScale": "True", "ScalingActive": "True", "ScalingLimited": "False"}


def autoscaler(current=3, desired=3, least=2, most=5, conditions=HEALTHY, reason="Because", **status):
    listed = [{"type": kind, "status": value, "reason": reason} for kind, value in conditions.items()]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "trainer"}
    return {
        "metadata": {"name": "scaler", "generation": 4},
        "spec": {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most},
        "status": {"currentReplicas": current, "desiredReplicas": desired, "conditions": listed, **status},
    }


def limited(reason, replicas, **more):
    return autoscaler(
        replicas, replicas, conditions=HEALTHY | {"ScalingLimited": "True"}, reason=reason, **more
    )


def where(**conditions):
    return autoscaler(conditions=HEALTHY | conditions)


@pytest.mark.parametrize(
    ("found", "target", "status", "words"),
    [
        (autoscaler(), (3, 3), "pass", "3 of 3 replicas"),
        (autoscaler(observedGeneration=4), (3, 3), "pass", "2 to 5"),
        (limited("TooFewReplicas", 2), (2, 2), "pass", "2 of 2"),
        (limited("TooFewReplicas", 2, most=2), (2, 2), "pass", "2 to 2"),
        (limited("ScaleDownLimit", 3), (3, 3), "pass", "3 of 3"),
        (limited("TooManyReplicas", 5), (5, 5), "fail", "more than its limit of 5"),
        (autoscaler(), (3, 2), "fail", "3 must be ready"),
        (autoscaler(desired=4), (3, 3), "fail", "4 must be ready"),
        (autoscaler(least=4), (3, 3), "fail", "4 must be ready"),
        (autoscaler(0, 0, least=0), (0, 0), "fail", "1 must be ready"),
        (autoscaler(), None, "fail", "does not exist"),
        (where(AbleToScale="False"), (3, 3), "fail", "not able to scale (Because)"),
        (where(ScalingActive="False"), (3, 3), "fail", "not active (Because)"),
        (where(ScalingActive="Unknown"), (3, 3), "inconclusive", "has not reported"),
        (autoscaler(conditions={}), (3, 3), "inconclusive", "has not reported"),
        (autoscaler(observedGeneration=3), (3, 3), "inconclusive", "older than its settings"),
        (autoscaler(), (4, 4), "inconclusive", "out of date, and counts 3"),
        (autoscaler(most=2), (3, 3), "inconclusive", "out of date, and asks for 3"),
        (autoscaler(desired=2), (3, 3), "inconclusive", "has yet to scale"),
    ],
)
def test_a_status_is_held_against_the_workload(found, target, status, words):
    verdict = judge_autoscaler(found, target and Target(*target))
    assert verdict["status"] == status
    assert words in verdict["reason"]


@pytest.mark.parametrize(
    ("found", "replicas", "finding", "other"),
    [
        (limited("TooManyReplicas", 5), 5, "at_limit", "inactive"),
        (autoscaler(desired=0, conditions=HEALTHY | {"ScalingActive": "False"}), 3, "inactive", "at_limit"),
    ],
)
def test_allowing_a_finding_hides_nothing_else(found, replicas, finding, other):
    whole, short = Target(replicas, replicas), Target(replicas, replicas - 1)
    assert judge_autoscaler(found, whole, allow=[finding])["status"] == "pass"
    assert judge_autoscaler(found, whole, allow=[other])["status"] == "fail"
    assert judge_autoscaler(found, short, allow=[finding])["status"] == "fail"
    assert judge_autoscaler(found, short, replicas - 1, [finding])["status"] == "pass"
