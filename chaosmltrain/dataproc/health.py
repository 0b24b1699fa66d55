"""Judge one look at a cluster."""

from collections.abc import Iterator

from chaosmltrain.activity.messages import counted
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Result, Status, result, worst
from chaosmltrain.compute.groups import Member
from chaosmltrain.dataproc.clusters import POOLS, Pool, described, policy_uri, state, state_name
from chaosmltrain.dataproc.messages import Cluster
from chaosmltrain.dataproc.workers import shortfall, yarn_shortfall
from chaosmltrain.runs.ledger import Change

# An updating cluster goes on running jobs.
WORKING = ("RUNNING", "UPDATING")


def judge_cluster(
    cluster: Cluster, workers: dict[Pool, list[Member]], min_workers: int | None, held: list[Change]
) -> Result:
    """`held` are the changes that this run has yet to give back, and that lower the cluster's target."""
    running = {pool: sum(worker.ready for worker in found) for pool, found in workers.items()}
    yarn, hdfs = dict(cluster.metrics.yarn_metrics), dict(cluster.metrics.hdfs_metrics)
    findings = list(_findings(cluster, workers, min_workers, held))
    status = worst(status for status, _ in findings)
    if state(cluster) not in WORKING:
        status, reason = FAIL, f"{described(cluster)}."
    elif status != PASS:
        reason = f"{described(cluster)}, with {'; '.join(clause for _, clause in findings)}."
    else:
        nodes = yarn.get("yarn-nodes-active")
        joined = "YARN reports no figures" if nodes is None else f"YARN has {counted(nodes, 'active node')}"
        pools = " and ".join(pool.counted(number) for pool, number in running.items())
        reason = f"{described(cluster)} with {pools}; {joined}."
    return result(
        status,
        reason,
        state=state(cluster),
        **{f"{pool.name}_workers": running.get(pool) for pool in POOLS.values()},
        **{f"{pool.name}_target": pool.size(cluster) for pool in POOLS.values()},
        policy=policy_uri(cluster) or None,
        yarn=dict(sorted(yarn.items())),
        hdfs=dict(sorted(hdfs.items())),
    )


def _findings(
    cluster: Cluster, workers: dict[Pool, list[Member]], min_workers: int | None, held: list[Change]
) -> Iterator[tuple[Status, str]]:
    target = sum(pool.size(cluster) for pool in POOLS.values())
    if min_workers is None:
        lacking = [shortfall(pool, found, pool.size(cluster)) for pool, found in workers.items()]
    else:
        ready = sum(worker.ready for found in workers.values() for worker in found)
        lacking = [f"only {ready} of {counted(min_workers, 'worker')} running"] if ready < min_workers else []
    lacking.append(yarn_shortfall(cluster, target if min_workers is None else min_workers))
    yield from ((FAIL, clause) for clause in lacking if clause)
    if unhealthy := cluster.metrics.yarn_metrics.get("yarn-nodes-unhealthy"):
        yield FAIL, counted(unhealthy, "unhealthy YARN node")
    if missing := cluster.metrics.hdfs_metrics.get("dfs-blocks-missing"):
        yield FAIL, counted(missing, "missing HDFS block")
    substate = state_name(cluster.status.substate)
    if substate == "UNHEALTHY":
        yield FAIL, "its agent reporting it UNHEALTHY"
    if substate == "STALE_STATUS":
        yield INCONCLUSIVE, "a status that is out of date"
    # An autoscaler can keep a cluster updating for hours, with all the capacity that was asked for.
    if state(cluster) == "UPDATING" and min_workers is None:
        yield INCONCLUSIVE, "a target that is still changing"
    for change in held:
        yield (FAIL if change.error else INCONCLUSIVE), "workers that this run has yet to give back"
