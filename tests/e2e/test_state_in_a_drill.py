"""A trainer that keeps a single checkpoint, so that only the run's memory has both sides of the restart."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.experiments import ROOT, shipped

pytestmark = [pytest.mark.e2e, pytest.mark.slow]

TRAINER = """
import os, pickle, signal, sys, time
sys.path.insert(0, sys.argv[1])
from tests.support.states import Adam, Job

words, warned = sys.argv[2:], []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))
for folder in ("out", "drafts"):
    os.makedirs(folder, exist_ok=True)
job = pickle.load(open("drafts/job", "rb")) if os.path.exists("drafts/job") else Job()
if job.step and "forgets" in words:
    updates, job.optimizer = job.optimizer.updates, Adam(job.weights)
    job.optimizer.updates = updates
while True:
    job.train(job.step + 1, "drafts")
    print("step {} loss {}".format(*job.rows.pop().split(",")), flush=True)
    time.sleep(0.02)
    is_last = bool(warned)
    if is_last or job.step % 50 == 0:
        job.save("drafts", "step" if "uncounted" in words else ())
        os.replace(f"drafts/step-{job.step}.safetensors", "out/last.safetensors")
        with open("drafts/job", "wb") as file:
            pickle.dump(job, file)
    if is_last:
        sys.exit(143)
"""


def drill(chaos, words):
    Path("train.py").write_text(TRAINER)
    command = f"{sys.executable} train.py {ROOT} {words}"
    return chaos.run(shipped("local/own-trainer.json"), command=command, checkpoints="out", grace_period="1m")


@pytest.mark.parametrize("words", ["forgets", "forgets uncounted"])
def test_lost_moments_are_found_after_a_save_on_the_warning(chaos, words):
    run = drill(chaos, words)
    assert (run.code, run.summary["cause"]) == (1, "optimizer_state_lost"), run
    assert "`optimizer.v." in run.summary["reason"]


@pytest.mark.parametrize("words", ["", "uncounted"])
def test_a_sound_resume_shows_its_optimizer_with_no_step_redone(chaos, words):
    run = drill(chaos, words)
    state = run.output("state-carries-on")
    assert (run.code, state["status"], state["parts"]["optimizer"]["status"]) == (0, "pass", "kept"), run
    assert run.output("training-recovers")["lost_steps"] == 0
    # The tensors have thousands of elements, so only statistics fit.
    assert len(json.dumps(state)) < 8000
