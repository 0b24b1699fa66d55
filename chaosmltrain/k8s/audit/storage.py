"""Are the checkpoints still there when the pod comes back on another node?"""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from chaosmltrain.k8s.audit.destinations import Destination, destinations
from chaosmltrain.k8s.audit.fields import Edit, Field
from chaosmltrain.k8s.audit.model import LOCAL_STORAGE, Assumptions, Finding, Inventory, Remark, Role, Subject
from chaosmltrain.k8s.audit.volumes import Fate, fate_of

_CLAIM = "shared-checkpoints"
_ADVICE = f"Save to a bucket; or make a ReadWriteMany claim named {_CLAIM}, and save on that."
_OWN_FILES = Fate("lost", "the container's own file system, which is deleted with the pod")
_OVERRIDES = ("podTemplateOverrides", "podSpecOverrides", "runtimePatches")


def check_storage(subject: Subject, inventory: Inventory, assumed: Assumptions) -> Iterator[Remark]:
    given = [Destination(assumed.checkpoint_dir, True)] if assumed.checkpoint_dir else []
    found = [(role, given or destinations(subject, role)) for role in subject.roles]
    if subject.kind.name == "MPIJob":
        # The launcher holds the command, and the workers run it.
        paths = [path for _, paths in found for path in paths]
        found = [(role, list(dict.fromkeys(paths))) for role, _ in found if role.name != "launcher"]
    if found and not any(paths for _, paths in found) and "://" not in (assumed.checkpoint or ""):
        yield LOCAL_STORAGE.unchecked(
            "The manifest does not show where checkpoints go: give `checkpoint_dir`."
        )
    added: list[Edit] = []
    for remark in (each for role, paths in found for each in _judge(subject, role, paths, inventory)):
        if isinstance(remark, Finding):
            # Spark's roles share one list of volumes.
            remark = replace(remark, edits=[e for e in remark.edits if not (e.append and e in added)])
            added += remark.edits
        yield remark


def _judge(subject: Subject, role: Role, paths: list[Destination], inventory: Inventory) -> Iterator[Remark]:
    fates = {path: _fate(subject, role, path.path, inventory) for path in paths}
    doubtful = {path: fate for path, fate in fates.items() if fate.outcome != "kept"}
    if not doubtful:
        return
    (path, sure), fate = next(iter(doubtful.items()))
    clause = f"{role.name} {'saves' if sure else 'seems to save'} in {path}, on {fate.what}"
    overrides = set(_OVERRIDES) & set(subject.document.at("spec").get({}))
    if overrides and role.pod.document.kind.endswith("Runtime"):
        yield LOCAL_STORAGE.unchecked("The TrainJob overrides its runtime's pods, perhaps with volumes.")
    elif len(doubtful) < len(fates):
        yield LOCAL_STORAGE.unchecked(f"Among other places, {clause}: give `checkpoint_dir`.")
    elif any(each.outcome == "unknown" for each in fates.values()):
        yield LOCAL_STORAGE.unchecked(f"The role {clause}.")
    else:
        mount = mount_of(role, path)
        where = (mount and volume_of(role, mount)) or role.container.at("volumeMounts")
        reason = f"The role {clause}: after a preemption there is nothing to resume from."
        sure &= fate.outcome == "lost"
        yield LOCAL_STORAGE.found(where, reason, _ADVICE, _edits(role, path, mount), sure)


def mount_of(role: Role, path: str) -> Field | None:
    def folder(text: str) -> str:
        return posixpath.normpath(text).rstrip("/") + "/"

    mounts = role.container.at("volumeMounts").each()
    above = [mount for mount in mounts if folder(path).startswith(folder(mount.at("mountPath").get()))]
    return max(above, key=lambda mount: len(mount.at("mountPath").get()), default=None)


def volume_of(role: Role, mount: Field) -> Field | None:
    name = mount.at("name").get()
    return next((each for each in role.volumes.each() if each.at("name").get() == name), None)


def _fate(subject: Subject, role: Role, path: str, inventory: Inventory) -> Fate:
    def on(mount: Field) -> Fate:
        volume = volume_of(role, mount)
        return fate_of(mount.at("name").get(), volume.get() if volume else {}, subject, inventory)

    if "://" in path:
        return Fate("kept")
    if mount := mount_of(role, path):
        return on(mount)
    mounts = role.container.at("volumeMounts").each()
    known, variable, _ = path.partition("$")
    if variable and (not known or any(mount.at("mountPath").get().startswith(known) for mount in mounts)):
        return Fate("unknown", "storage that a variable decides")
    if not path.startswith("/") and any(on(mount).outcome != "lost" for mount in mounts):
        return Fate("unknown", "storage that the working directory decides")
    if any(word in str(word_at.get()) for word_at in role.words for word in ("gcsfuse ", "mount ", "ln -s")):
        return Fate("unknown", "storage that the script may mount or link")
    return _OWN_FILES


def _edits(role: Role, path: str, mount: Field | None) -> list[Edit]:
    source = {"persistentVolumeClaim": {"claimName": _CLAIM}}
    folder = posixpath.normpath(posixpath.dirname(path) if posixpath.splitext(path)[1] else path)
    if not folder.startswith("/") or folder == "/" or "$" in folder:
        return []
    if mount and posixpath.normpath(mount.at("mountPath").get()) == folder:
        volume = volume_of(role, mount)
        return [Edit(volume, {"name": mount.at("name").get(), **source})] if volume else []
    return [
        Edit(role.volumes, {"name": _CLAIM, **source}, append=True),
        Edit(role.container.at("volumeMounts"), {"name": _CLAIM, "mountPath": folder}, append=True),
    ]
