"""A minimisation over variables between 0 and 1, solved by HiGHS."""

import itertools
from collections.abc import Iterable, Sequence

import highspy
import numpy as np

# The search is bounded by work and not by the clock, so that builds repeat.
_MAX_BRANCHES = 200


class IntegerProgram:
    """Variables with their costs, and the linear constraints on them."""

    def __init__(self) -> None:
        self._costs: list[float] = []
        self._binaries: list[int] = []
        self._rows: list[tuple[dict[int, float], float, float]] = []

    def variable(self, cost: float = 0.0, *, binary: bool = False) -> int:
        index = len(self._costs)
        self._costs.append(cost)
        if binary:
            self._binaries.append(index)
        return index

    def exactly_one(self, variables: Iterable[int]) -> None:
        self._rows.append((dict.fromkeys(variables, 1.0), 1, 1))

    def equal_sums(self, left: Iterable[int], right: Iterable[int]) -> None:
        self._rows.append((dict.fromkeys(left, 1.0) | dict.fromkeys(right, -1.0), 0, 0))

    def at_most(self, smaller: Iterable[int], larger: Iterable[int]) -> None:
        terms = dict.fromkeys(smaller, 1.0) | dict.fromkeys(larger, -1.0)
        self._rows.append((terms, -highspy.kHighsInf, 0))

    def solve(self, start: Sequence[int]) -> tuple[set[int], float]:
        """The binaries that are 1, and the relative gap to the bound, which is 0 at an optimum.

        `start` lists the binaries that are 1 in some solution.
        """
        solver = self._load()
        options = {"threads": 1, "mip_rel_gap": 0.0, "mip_max_nodes": _MAX_BRANCHES}
        for option, value in options.items():
            solver.setOptionValue(option, value)
        binaries = np.array(self._binaries, np.int32)
        solver.setSolution(len(binaries), binaries, np.isin(binaries, start).astype(np.float64))
        solver.run()

        solution = solver.getSolution()
        if not solution.value_valid:
            return set(start), 1.0
        values = solution.col_value
        proved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        chosen = {index for index in self._binaries if values[index] > 0.5}
        return chosen, 0.0 if proved else solver.getInfo().mip_gap

    def _load(self) -> highspy.Highs:
        solver = highspy.Highs()
        solver.silent()
        count = len(self._costs)
        solver.addVars(count, np.zeros(count), np.ones(count))
        solver.changeColsCost(count, np.arange(count, dtype=np.int32), np.array(self._costs))
        kinds = np.full(len(self._binaries), highspy.HighsVarType.kInteger.value, np.uint8)
        solver.changeColsIntegrality(len(kinds), np.array(self._binaries, np.int32), kinds)

        terms, lower, upper = zip(*self._rows, strict=True)
        *starts, entries = itertools.accumulate(map(len, terms), initial=0)
        solver.addRows(
            len(terms),
            np.array(lower, np.float64),
            np.array(upper, np.float64),
            entries,
            np.array(starts, np.int32),
            np.array([index for row in terms for index in row], np.int32),
            np.array([factor for row in terms for factor in row.values()]),
        )
        return solver
