"""One audit, of files or of a cluster, for the probe and the command line alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from chaosmltrain.activity.arguments import require_among
from chaosmltrain.activity.messages import Problem, listed
from chaosmltrain.activity.results import Result
from chaosmltrain.checkpoint.durations import save_seconds
from chaosmltrain.k8s.audit.fields import Document
from chaosmltrain.k8s.audit.live import read_live
from chaosmltrain.k8s.audit.model import CHECKS, Assumptions, Inventory, Subject
from chaosmltrain.k8s.audit.shapes import require_shape
from chaosmltrain.k8s.audit.subjects import kind_of, subject_of
from chaosmltrain.k8s.audit.verdict import remarks_on, sum_up
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.k8s.workloads.kinds import KINDS, kind_named
from chaosmltrain.runs.run import Context

_RUNTIMES = ("TrainingRuntime", "ClusterTrainingRuntime")
_ALSO_READ = (*_RUNTIMES, "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume")


def run_audit(
    documents: Sequence[Document] | None,
    workload: str | None,
    ns: str | None,
    assumed: Assumptions,
    allow: Sequence[str],
    context: Context,
) -> Result:
    """With `documents` no cluster is contacted, and `workload` and `ns` choose among them."""
    require_among("allow", allow, CHECKS)
    if documents is not None:
        inventory = Inventory(documents)
        everyone = _subjects(inventory)
        chosen = _choose(everyone, workload, ns)
    elif workload:
        subject, inventory = read_live(connect(context.access), ns or "default", workload)
        everyone = chosen = [subject]
    else:
        raise Problem('Give a manifest, or name a live `workload`, such as "jobset/llm-7b".')
    if assumed.checkpoint and assumed.save_seconds is None:
        assumed = replace(assumed, save_seconds=save_seconds(context, assumed.checkpoint))
    remarks = []
    for subject in chosen:
        with _blaming(subject.document):
            remarks.append((subject, list(remarks_on(subject, everyone, inventory, assumed))))
    skipped = [] if workload else [str(each) for each in inventory.documents if _is_foreign_workload(each)]
    return sum_up(remarks, skipped, assumed, allow)


@contextmanager
def _blaming(document: Document) -> Iterator[None]:
    """No cluster has validated a file, and `require_shape` knows only the usual mistakes."""
    invalid = f"{document} in {document.file} is not valid"
    try:
        yield
    except (Problem, AttributeError, KeyError, TypeError, ValueError) as error:
        if document.file is None:
            raise
        why = str(error) if isinstance(error, Problem) else "a field is missing or has the wrong type"
        raise Problem(f"{invalid}: {why.rstrip('.')}.") from error


def _subjects(inventory: Inventory) -> list[Subject]:
    for document in inventory.documents:
        if kind_of(document) or document.kind in _ALSO_READ:
            with _blaming(document):
                require_shape(document.at("spec"))
    subjects = []
    for document in inventory.documents:
        if kind := kind_of(document):
            with _blaming(document):
                subjects.append(subject_of(kind, document, inventory))
    if not subjects:
        held = listed(dict.fromkeys(f"{d.kind} ({d.content['apiVersion']})" for d in inventory.documents))
        kinds = ", ".join(sorted(kind.name for kind in KINDS))
        raise Problem(
            f"There is no workload to audit: the input holds {held or 'nothing'}, and none of {kinds}."
        )
    return subjects


def _choose(subjects: Sequence[Subject], workload: str | None, ns: str | None) -> list[Subject]:
    chosen = [each for each in subjects if ns is None or each.document.ns in (None, ns)]
    if workload:
        word, _, name = workload.partition("/")
        kind = kind_named(word)
        chosen = [each for each in chosen if (each.kind, each.document.name) == (kind, name)]
    if not chosen:
        held = listed(
            f"{s.document} in {s.document.ns}" if s.document.ns else str(s.document) for s in subjects
        )
        raise Problem(
            f"There is no {workload or 'workload'}{f' in {ns}' if ns else ''}: the input holds {held}."
        )
    return chosen


def _is_foreign_workload(document: Document) -> bool:
    """It runs pods, but is of a kind that is not known here."""
    known = kind_of(document) or document.kind in (*_RUNTIMES, "CustomResourceDefinition")
    return not known and "'containers': [" in str(document.at("spec").get())
