"""Where a run keeps its observations, and whom it can ask about the job."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from chaosmltrain.evidence.log_view import SaveSighting
from chaosmltrain.evidence.observations import Fault, JobState, Measured, Observation, Witness, faults_in

if TYPE_CHECKING:  # It loads NumPy.
    from chaosmltrain.evidence.timeline import Contents


class Recorder:
    def __init__(self) -> None:
        # By fault: who reports on the job from its strike on.
        self.witnesses: dict[int, Witness] = {}
        # Reports on the first trainer that the run started.
        self.trainer: Witness | None = None
        self.saves: list[SaveSighting] = []
        # By place: who compares the checkpoints there, so that a verdict on the loss can join that.
        self.contents: dict[str, Contents] = {}
        # The places that faults were told hold the job's checkpoints.
        self.guarded: set[str] = set()
        # Where the job's workers print: a location's rank, or None if it holds the output of several.
        self.outputs: Mapping[str, int | None] = {}
        self._observations: list[Observation] = []
        self._numbering = threading.Lock()

    def note(self, observation: Observation) -> None:
        self._observations.append(observation)

    def note_fault(self, action: str, **details: Any) -> int:
        with self._numbering:
            self.note(fault := Fault(len(self.faults) + 1, action, time.time(), **details))
            return fault.number

    @property
    def faults(self) -> list[Fault]:
        return faults_in(self._observations)

    def measured(self, subject: Hashable) -> list[float]:
        return [
            each.value
            for each in self._observations
            if isinstance(each, Measured) and each.subject == subject
        ]

    def ask(self) -> JobState | None:
        """How the job is now, as the witness of the last fault tells it, or else that of the trainer."""
        last = next((fault.number for fault in reversed(self.faults) if not fault.latent), 0)
        witness = self.witnesses.get(last, self.trainer)
        return witness() if witness else None
