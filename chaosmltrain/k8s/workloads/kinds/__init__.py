"""The table of workload kinds. A new kind is one `Kind` and one row here."""

from chaosmltrain.activity.messages import Problem
from chaosmltrain.k8s.workloads.kinds import batch, drivers, kubeflow, replicated
from chaosmltrain.k8s.workloads.kinds.model import Kind

# A pod may carry the labels of several, so a kind comes before those that it is built from.
KINDS = (
    batch.JOBSET,
    batch.TRAINJOB,
    kubeflow.PYTORCHJOB,
    kubeflow.TFJOB,
    kubeflow.MPIJOB,
    drivers.RAYJOB,
    drivers.SPARKAPPLICATION,
    replicated.LEADERWORKERSET,
    batch.JOB,
    replicated.DEPLOYMENT,
    replicated.STATEFULSET,
)


def kind_named(name: str) -> Kind:
    """By any name that kubectl takes: "Job", "jobs", "job.batch"."""
    word, _, group = name.lower().partition(".")
    for kind in KINDS:
        known = word in (kind.name.lower(), kind.resource.plural, *kind.aliases)
        if known and group in ("", kind.resource.group):
            return kind
    names = ", ".join(sorted(kind.name.lower() for kind in KINDS))
    raise Problem(f"The kind {name!r} is not one of {names}: use `label_selector` for others.")
