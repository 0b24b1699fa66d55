"""The shipped examples, on real PyTorch and a real Hugging Face Trainer."""

import os
import socket

import pytest

from tests.support.drills import causes
from tests.support.drills import drill as whole_drill
from tests.support.experiments import ROOT, shipped
from tests.support.processes import started

RESUMES = pytest.mark.parametrize(
    ("flag", "cause"), [("", None), ("--weights-only", "lr_schedule_reset")], ids=["whole", "weights-only"]
)


@pytest.fixture
def drill(chaos):
    programs = ROOT / ".venv-frameworks" / "bin"
    assert (programs / "torchrun").exists(), "Run `make test-frameworks`, which installs the frameworks."
    chaos.env.update(PATH=f"{programs}{os.pathsep}{os.environ['PATH']}", GLOO_SOCKET_IFNAME="lo")

    def run(command, cause, **variables):
        run = chaos.run(
            shipped("local/own-trainer.json"), command=command, checkpoints="checkpoints", **variables
        )
        verdict = run.output("loss-continues")
        assert (run.code, verdict["cause"], len(verdict["restarts"])) == (1 if cause else 0, cause, 1), run
        assert not started()
        return run

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@RESUMES
def test_torchrun_loses_one_rank(drill, flag, cause):
    launcher = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    run = drill(f"{launcher} {ROOT}/examples/torchrun/train.py {flag}", cause, worker=1)
    assert len(run.output("preempt")["pids"]) == 1


@RESUMES
def test_hugging_face_trainer(drill, flag, cause):
    run = drill(f"python {ROOT}/examples/huggingface/train.py {flag}", cause, steps=20)
    assert ("optimizer" in run.output("checkpoint-is-complete")["holds"]) == (not flag)


def test_one_command_drills_torchrun(chaos, drill):
    launcher = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    run, result = whole_drill(chaos, "--", *launcher.split(), f"{ROOT}/examples/torchrun/train.py")
    assert (run.code, result["found"]["checkpoints"]) == (0, "checkpoints"), run
    assert not started()


def test_one_command_drills_the_hugging_face_trainer_and_finds_that_it_saves_in_place(chaos, drill):
    run, result = whole_drill(chaos, "--", "python", f"{ROOT}/examples/huggingface/train.py")
    assert (run.code, causes(result), result["parts"]["optimizer"]["status"]) == (
        1,
        ["unsafe_save"],
        "kept",
    ), run
    assert "get_last_checkpoint" in result["findings"][0]["fix"]
    assert not started()
