"""Drills of a Spark job on Dataproc."""

from chaosmltrain.drills.model import Scenario, Target
from chaosmltrain.drills.steps import FRESH, LOSS, RECOVERY, STATE, TRAIN, fault, step, taking, varied

_WORKERS = "cluster job count workers max_nodes max_checkpoint_age allow_no_restart allow_unconfirmed timeout"
_REMOVE = fault("decommission", "dataproc.actions.decommission_workers", f"{_WORKERS} grace_period duration")
_WHOLE = step("cluster-is-whole", "dataproc.probes.cluster_health", "cluster timeout")
_POLICY = step("policy-suits-training", "dataproc.probes.autoscaling_policy", "cluster job job_duration")
_JOB = [step("job-is-running", "dataproc.probes.job_health", "job timeout"), LOSS, RECOVERY, FRESH, STATE]

DATAPROC = Target(
    needed="gcp_project_id gcp_region cluster job checkpoints",
    settings="gcp_project_id gcp_region",
    defaults={"log": "dataproc://", "max_nodes": 3, "grace_period": "2m", "duration": "1m", "timeout": "15m"},
    secret_groups=["gcp"],
    hypothesis=[_WHOLE, *_JOB],
    scenarios={
        "graceful-decommission": Scenario(
            "Spark training survives a graceful decommission",
            "Drains a secondary worker of the cluster, removes it, gives it back and judges the training.",
            [TRAIN, _REMOVE],
        ),
        "forceful-decommission": Scenario(
            "Spark training survives a forceful decommission",
            "Removes a secondary worker of the cluster with no drain, gives it back and judges the training.",
            [TRAIN, varied(_REMOVE, grace_period=0)],
        ),
        "spot-preemption": Scenario(
            "Spark training survives a Spot preemption under autoscaling",
            "Checks the cluster's autoscaling policy, really preempts a Spot worker, waits for the capacity "
            "to return and judges the training.",
            [TRAIN, fault("preempt", "dataproc.actions.preempt_workers", _WORKERS)],
            hypothesis=[taking(_WHOLE, "min_workers"), varied(_POLICY, allow="${allow_findings}"), *_JOB],
        ),
    },
)
