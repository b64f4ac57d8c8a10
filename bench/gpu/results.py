"""What is known so far, written again each time that it grows."""

import json
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bench.gpu import tables
from bench.gpu.cases import Case, Outcome
from bench.gpu.measure import Machine
from layoutc.runtime.gpu import CudaDevice, GpuAttribute


class Results:
    """results.md has the checks and the times, layers.md each layer's, and results.json all."""

    def __init__(self, cases: Sequence[Case], machine: Machine, folder: Path) -> None:
        device = CudaDevice(machine.device)
        self._gpu = {"name": device.name, "is_standin": machine.is_standin}
        self._gpu |= {x.name.lower(): device.attribute(x) for x in GpuAttribute}
        self._outcomes: dict[Case, Outcome] = {case: {"status": "late"} for case in cases}
        self._folder, self._lock = folder, threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        self._write()

    def __getitem__(self, case: Case) -> Outcome:
        return self._outcomes[case]

    def update(self, case: Case, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes[case] |= outcome
            self._write()

    def finish(self, case: Case, status: str, reason: str) -> None:
        self.update(case, {"status": status, "reason": reason})
        if status != "late":
            print(f"{case}: {tables.verdict(self[case])}\n", end="", flush=True)

    @property
    def speed(self) -> str:
        return tables.speed(self._outcomes, self._gpu)

    @property
    def has_faults(self) -> bool:
        """A peer's are not the library's."""
        own = (outcome for case, outcome in self._outcomes.items() if not case.is_peer)
        return any(outcome["status"] in ("wrong", "failed") for outcome in own)

    def summary(self) -> str:
        counts = Counter(tables.STATUSES[x["status"]] for x in self._outcomes.values())
        cases = ", ".join(f"{count} {status}" for status, count in counts.items())
        return f"\n{self.speed}\nCases: {cases}. All is in {self._folder / 'results.md'}."

    def _write(self) -> None:
        cases = [asdict(case) | outcome for case, outcome in self._outcomes.items()]
        for name, text in {
            "results.md": f"{self.speed}\n{tables.verdicts(self._outcomes)}",
            "layers.md": tables.layers(self._outcomes, self._gpu),
            "results.json": json.dumps({"gpu": self._gpu, "cases": cases}),
        }.items():
            (draft := self._folder / f".{name}").write_text(text)
            draft.replace(self._folder / name)
