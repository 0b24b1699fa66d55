"""Start a training command on this machine, and break it. No cloud, no cluster and no root."""

import os
import signal
from pathlib import Path
from typing import Literal

from chaosmltrain.activity.arguments import Count, Location, Seconds, TextMapping, Whole
from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.activity.results import INCONCLUSIVE, PASS, Result, result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection, fault_action
from chaosmltrain.local import processes
from chaosmltrain.local.commands import Command, RestartPolicy, require_program, search_path
from chaosmltrain.local.processes import end_processes, is_stopped
from chaosmltrain.local.supervisor import Orders
from chaosmltrain.local.trainings import Training, training_named
from chaosmltrain.local.tripwire import Tripwire
from chaosmltrain.local.witness import FaultWitness
from chaosmltrain.runs.activities import activity
from chaosmltrain.runs.run import Context, Run
from chaosmltrain.runs.undo import describe_leftovers

__all__ = ["pause_training", "preempt_training", "start_training", "stop_training"]


@activity
def start_training(
    context: Context,
    command: Command,
    workers: Count = 1,
    restart: RestartPolicy = "on-failure",
    *,
    name: str = "training",
    cwd: Location | None = None,
    env: TextMapping | None = None,
    output: Location | None = None,
    restart_together: bool = True,
    restart_delay: Seconds = 0.2,
    max_restarts: Whole = 3,
    count_preemptions: bool = False,
    dry_run: bool = False,
) -> Result:
    """Run a training command under a supervisor that captures its output and relaunches it.

    `command` is a list of words, or text; text goes through `/bin/sh` only if it uses shell syntax. It runs
    in `cwd`, by default the caller's folder, with `env` added. Its output is appended to `output`, by default
    in the run's folder, and is what the probes read when given no `log`.

    With several `workers`, each gets `RANK`, `LOCAL_RANK`, `WORLD_SIZE`, `MASTER_ADDR`, `MASTER_PORT` and an
    output file of its own, and one death relaunches them all unless `restart_together` is false. `restart` is
    "on-failure" (exit code 0 means finished, as for a Kubernetes Job), "always" or "never". A relaunch comes
    after `restart_delay`. `max_restarts` limits the relaunches after crashes. Preemptions use them up too
    with `count_preemptions`, as for a Job with no rule for `DisruptionTarget`.

    A second call with the same `name` starts nothing, so it can come first in a hypothesis. Starting is not
    a fault, but the end of the run ends the trainer.

    Returns `name`, `started`, `log` (the first worker's output) and `outputs`.
    """
    run, trainings = context.run, context.run.trainings
    if name in trainings:
        return _started(trainings[name], f"The training {name!r} was already started.", started=False)
    if name in run.borrowed:
        _adopt(run, run.borrowed[name])
        return _started(trainings[name], "The drill's training is already running.", started=False)
    cwd = cwd or os.getcwd()
    if not os.path.isdir(cwd) and not Path(cwd).is_relative_to(run.folder):
        raise Problem(f"`cwd` must be a folder that exists, not {cwd!r}.")
    if output and ("://" in output or os.path.isdir(output)):
        raise Problem(f"`output` must be a file on this machine, not {output!r}.")
    env = {**(env or {}), "PATH": search_path(env or {})}
    require_program(command, cwd, env["PATH"])

    folder = run.folder / f"training-{len(run.ledger.changes) + 1}"
    first = Path(output or folder / "output.log")
    outputs = [str(first), *(str(first.with_stem(f"{first.stem}.worker-{n}")) for n in range(1, workers))]
    orders = Orders(
        command,
        cwd,
        env,
        outputs,
        restart,
        restart_together,
        restart_delay,
        max_restarts,
        count_preemptions,
        str(folder),
        owner=os.getpid() if run.launcher else None,
    )
    training = Training(name, orders)
    if dry_run:
        plan = _started(training, f"Would start {counted(workers, 'worker')} of {command[0]}.", started=False)
        return {**plan, "status": INCONCLUSIVE, "dry_run": True}
    training.start(run)
    _adopt(run, training)
    shown = os.path.relpath(first) if first.is_relative_to(os.getcwd()) else first
    whose = "the output" if workers == 1 else "the output of worker 0"
    return _started(training, f"Started {counted(workers, 'worker')}; {whose} goes to {shown}.", started=True)


def _adopt(run: Run, training: Training) -> None:
    run.trainings[training.name] = training
    if run.default_log is None:
        run.default_log, run.recorder.trainer = (training.orders.outputs[0],), training.witness()
        run.connections.in_drill, run.recorder.outputs = True, training.outputs


def _started(training: Training, reason: str, started: bool) -> Result:
    outputs = training.orders.outputs
    return result(PASS, reason, name=training.name, started=started, log=outputs[0], outputs=outputs)


@fault_action
def preempt_training(
    injection: Injection,
    grace_period: Seconds = 0,
    *,
    target: Literal["first", "group"] = "first",
    worker: Whole | None = None,
    name: str | None = None,
    timeout: Seconds = 30,
) -> Result:
    """Send SIGTERM to the training and, after `grace_period`, SIGKILL. A grace period of 0 gives no warning.

    With `target` "first" the warning goes to each worker's first process only, as a kubelet sends it; with
    "group", to its descendants too. SIGKILL always takes them all, and they must be gone within `timeout`.
    `worker` narrows the fault to one worker or, under a launcher such as torchrun, to the process with that
    `RANK`. `name` chooses among several trainings.

    Returns `hit`, `pids`, `killed` (whether SIGKILL was needed) and `seconds_to_exit`.
    """
    training = training_named(injection.run, name)
    first = training.first_processes(worker)
    pids = [process.pid for process in first]
    victims = "the trainer" if worker is None else f"worker {worker}"
    if injection.dry_run:
        return injection.planned(f"Would preempt {victims} with {grace_period:g} s of grace.", pids=pids)

    together = training.orders.restart_together and len(training.orders.outputs) > 1
    doomed = training.first_processes(None) if together and not grace_period else first
    with (
        Tripwire(processes.with_descendants(doomed) if injection.during_save else []) as tripwire,
        injection.strike(FaultWitness(injection, training, worker), trap=tripwire or None),
        # The hold keeps the next attempt out of the log until the end of this one has been marked there.
        training.relaunch_held(),
    ):
        hit = any(map(processes.is_alive, first))
        shell_only = target == "first" and any(map(processes.is_shell, first))
        if training.before_kill:
            training.before_kill()
        killed, seconds = end_processes(first, target == "group", grace_period, timeout)
        if together:
            training.end_workers(timeout)
        training.await_exits(pids, timeout)
        unwarned = shell_only and training.state().last_exit_code == -signal.SIGTERM
        if not grace_period:
            reason = f"Killed {victims} with no warning."
        elif unwarned:
            reason = (
                f"Warned the shell in front of {victims}. It did not pass that on, so what it ran was killed "
                'with no warning: use `exec`, or `target` "group".'
            )
        elif killed:
            reason = f"Warned {victims}, and killed it when {grace_period:g} s of grace had passed."
        else:
            reason = f"Warned {victims}, which exited after {seconds:.1f} s."
        return injection.landed(reason, hit, pids=pids, killed=killed or unwarned, seconds_to_exit=seconds)


@fault_action
def pause_training(
    injection: Injection,
    duration: Seconds | None = None,
    *,
    worker: Whole | None = None,
    name: str | None = None,
    timeout: Seconds = 30,
) -> Result:
    """Freeze the training, or one `worker`, with SIGSTOP, as when a machine hangs.

    Returns once it is frozen. It continues after `duration`, or else when the run is undone.

    Returns `hit` and `pids`.
    """
    training = training_named(injection.run, name)
    running = [p for p in processes.with_descendants(training.first_processes(worker)) if not is_stopped(p)]
    if not running:
        raise Problem("The training is already paused.")
    pids = [process.pid for process in running]
    victims = counted(len(pids), "process", "processes")
    if injection.dry_run:
        return injection.planned(f"Would pause {victims}.", pids=pids)

    with injection.strike(FaultWitness(injection, training, worker, freezes=True), ends_processes=False):
        injection.record("local.pause", f"paused {victims}", {**training.change.data, "pids": pids})
        processes.send(running, signal.SIGSTOP)
        for _ in Deadline(timeout).polls("the trainer to freeze", 0.02):
            if all(is_stopped(process) or not processes.is_alive(process) for process in running):
                until = "until the run is undone" if duration is None else f"for {duration:g} s"
                hit = any(map(is_stopped, running))
                return injection.landed(f"Paused {victims} {until}.", hit, duration, pids=pids)
        raise Problem(f"The training was not frozen within {timeout:g} s.")


@activity
def stop_training(
    context: Context, grace_period: Seconds = 0, *, name: str | None = None, dry_run: bool = False
) -> Result:
    """End the training `name`, or all that this run started, for good. This is clean-up, not a fault.

    With a `grace_period`, the trainer first gets SIGTERM and that long to exit.

    Returns `stopped`, the names of the trainings that were ended.
    """
    run, trainings = context.run, context.run.trainings
    chosen = [training_named(run, name)] if name else list(trainings.values())
    chosen = [training for training in chosen if not training.change.undone]
    names = [training.name for training in chosen]
    if dry_run:
        return result(PASS, f"Would stop {counted(len(names), 'training')}.", stopped=[], dry_run=True)
    for training in chosen:
        training.stop(run, grace_period)
    if left := [training.change for training in chosen if not training.change.undone]:
        raise Problem(describe_leftovers(left))
    return result(PASS, f"Stopped {counted(len(names), 'training')}.", stopped=names)
