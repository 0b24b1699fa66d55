"""Find the roles of a workload of any kind, and the trainer's container in each."""

from collections.abc import Sequence
from dataclasses import replace

from chaosmltrain.activity.messages import Problem
from chaosmltrain.k8s.audit.fields import Document, Field
from chaosmltrain.k8s.audit.model import Inventory, Role, Subject
from chaosmltrain.k8s.client.objects import Object, dig, main_container
from chaosmltrain.k8s.workloads.kinds import KINDS
from chaosmltrain.k8s.workloads.kinds.model import Group, Kind

# By kind, the label that its controller gives each pod for its role.
_ROLE_LABELS = {
    "JobSet": "jobset.sigs.k8s.io/replicatedjob-name",
    "TrainJob": "jobset.sigs.k8s.io/replicatedjob-name",
    "PyTorchJob": "training.kubeflow.org/replica-type",
    "TFJob": "training.kubeflow.org/replica-type",
    "MPIJob": "training.kubeflow.org/job-role",
    "SparkApplication": "spark-role",
}
_TRAINER_ROLES = ("node", "trainer-node")


def kind_of(document: Document) -> Kind | None:
    """The group counts: Volcano has a Job too."""
    group = str(document.content.get("apiVersion", "")).rpartition("/")[0]
    return next((kind for kind in KINDS if (kind.name, kind.resource.group) == (document.kind, group)), None)


def subject_of(kind: Kind, document: Document, inventory: Inventory, pods: Sequence[Object] = ()) -> Subject:
    layout = _layout(kind, document, inventory)
    if layout is None:
        return Subject(kind, document, None, [], pods)
    groups = [group for group in kind.groups(layout.get()) if not group.role.endswith("initializer")]
    if not groups:
        raise Problem(f"{layout.document} has no pod template.")
    roles = [_role(kind, document, layout, group) for group in groups]
    if layout.document.kind.endswith("TrainingRuntime"):
        roles = [_with_trainer(role, document) if role.name in _TRAINER_ROLES else role for role in roles]
    return Subject(kind, document, layout, roles, pods)


def _layout(kind: Kind, document: Document, inventory: Inventory) -> Field | None:
    if kind.name == "RayJob" and document.at("spec", "clusterSelector").get():
        return None
    if not kind.runs_as:
        return document.at()
    if made := inventory.named(document, kind.runs_as, document.name):
        return made.at()
    wanted = document.at("spec", "runtimeRef").get({})
    runtime = inventory.named(document, wanted.get("kind", "ClusterTrainingRuntime"), wanted.get("name"))
    return runtime.at("spec", "template") if runtime else None


def _role(kind: Kind, document: Document, layout: Field, group: Group) -> Role:
    template = layout.at(*group.template_at)
    labels = {**template.at("metadata", "labels").get({}), **_added_labels(kind, document.name, group.role)}
    pod = template.at("spec")
    if kind.name == "SparkApplication" and not pod.at("containers").get():
        # Without a template, one mapping holds the settings of both the pod and its container.
        pod = container = template.up()
        labels, volumes = {**pod.at("labels").get({}), **labels}, layout.at("spec", "volumes")
    elif containers := pod.at("containers").each():
        name = main_container(template.get())
        container = next(each for each in containers if str(each.at("name").get()) == name)
        volumes = pod.at("volumes")
    else:
        raise Problem(f"{layout.document} has no container at {pod.at('containers')}.")
    command, args, env = container.at("command"), container.at("args"), container.at("env").get([])
    return Role(group.role, group.replicas, labels, pod, container, volumes, command, args, env)


def _added_labels(kind: Kind, name: str, role: str) -> dict[str, str]:
    labels = {kind.name_label: name, _ROLE_LABELS.get(kind.name): role}
    if kind.name == "Job":
        labels["batch.kubernetes.io/job-name"] = name
    if kind.role_label:
        labels[kind.role_label] = "head" if role == "head" else "worker"
    return {key: value for key, value in labels.items() if key}


def _with_trainer(role: Role, trainjob: Document) -> Role:
    """What a TrainJob sets overrides its runtime."""
    trainer = trainjob.at("spec", "trainer")
    nodes = dig(role.pod.document.content, "spec", "mlPolicy", "numNodes", default=role.replicas)
    return replace(
        role,
        replicas=trainer.at("numNodes").get(nodes),
        command=trainer.at("command") if trainer.at("command").get() else role.command,
        args=trainer.at("args") if trainer.at("args").get() else role.args,
        env=[*role.env, *trainer.at("env").get([])],
    )
