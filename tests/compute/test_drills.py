"""The shipped experiments through `chaos run`, with the demo trainer on a VM."""

import signal
import sys

import pytest

from tests.support.experiments import activity, experiment, shipped
from tests.support.waiting import until

pytestmark = [pytest.mark.e2e, pytest.mark.slow]


@pytest.fixture
def trainer(tmp_path):
    from tests.support.google.compute import Process

    class Trainer(Process):
        def power_off(self, vm, notice):
            """As where nothing passes the shutdown on to the trainer."""
            super().power_off(vm, 0)

    def make(bug="none"):
        command = [sys.executable, "-m", "chaosmltrain.demo", "--checkpoints", tmp_path / "checkpoints"]
        return Trainer([*command, "--bug", bug], tmp_path / "train.log")

    return make


@pytest.fixture
def drill(chaos, compute, tmp_path):
    chaos.env |= compute.environment
    common = {"gcp_project_id": compute.project, "gcp_zone": "us-central1-a", "timeout": 120}
    common |= {"log": tmp_path / "train.log", "checkpoints": tmp_path / "checkpoints"}
    return lambda name, *flags, **variables: chaos.run(
        shipped(f"compute/{name}.json"), *flags, **common | variables
    )


def test_a_dry_run_shows_the_plan_and_changes_nothing(compute, trainer, drill, tmp_path):
    compute.add_vm("trainer", machine=trainer())
    until(lambda: any(tmp_path.glob("checkpoints/*.safetensors")))
    run = drill("parameter-server-loss", "--dry", "probes", instances="trainer")
    assert "Would stop trainer for 30 s." in run.console, run
    assert not compute.operations


def test_a_job_that_resumes_passes_with_the_documented_permissions(compute, trainer, drill):
    vm = compute.add_vm("trainer", machine=trainer())
    run = drill("parameter-server-loss", instances="trainer", duration=0)
    assert (run.code, vm.status, vm.boots) == (0, "RUNNING", 2), run
    manual = (shipped("..") / "docs" / "compute.md").read_text()
    assert [permission for permission in compute.used if f"`{permission}`" not in manual] == []


def test_one_command_drills_a_vm(chaos, compute, trainer, drill, tmp_path):
    vm = compute.add_vm("trainer", machine=trainer())
    until(lambda: any(tmp_path.glob("checkpoints/*.safetensors")))
    where = ["--project", compute.project, "--zone=us-central1-a", "--instances=trainer", "--var=duration=0"]
    run = chaos("mltrain", "drill", *where, "--log=train.log", "--checkpoints=checkpoints", "--yes")
    assert (run.code, vm.boots) == (0, 2), run
    assert run.console.index("Would stop trainer") < run.console.index("PASS Safe as far as tried")


def test_a_replacement_that_starts_from_scratch_fails_with_that_cause(compute, trainer, drill):
    compute.add_group("pool", 1, spot=True, machine=lambda vm: trainer("restarted_from_scratch"))
    run = drill("group-replacement", group="pool")
    assert run.code != 0, run
    assert run.output("loss-continues")["cause"] == "restarted_from_scratch"


@pytest.mark.parametrize("with_output", [False, True])
def test_stopping_a_bystander_is_never_a_pass(compute, trainer, drill, tmp_path, with_output):
    compute.add_vm("trainer", machine=trainer())
    bystander = compute.add_vm("database")
    output = tmp_path / "train.log" if with_output else ""
    run = drill("worker-loss", instances="database", output=output, output_timeout=0.5)
    assert run.code != 0, run
    assert ("missed the training" if with_output else "Nothing shows that stop_instances") in run.console
    assert (bystander.status, bystander.boots) == ("RUNNING", 2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_runner_that_dies_in_mid_stop_leaves_the_vm_running(chaos, compute, configuration, number):
    vm = compute.add_vm("a")
    stop = activity("compute.actions.stop_instances", instances="a")
    with compute.holding("STOPPING"):
        run = chaos.start(experiment(method=[stop], configuration=configuration))
        until(lambda: vm.status == "STOPPING")
        run.send(number)
    assert run.wait().code != 0
    if number == signal.SIGKILL:
        compute.settle()
        refused = chaos("mltrain", "recover")
        assert refused.code == 1, refused
        assert (vm.status, "recover with the run's experiment" in refused.console) == ("TERMINATED", True)
        assert chaos("mltrain", "recover", "experiment-1.json").code == 0
    assert (vm.status, vm.boots) == ("RUNNING", 2), run
