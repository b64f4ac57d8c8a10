"""Comparing the ways in which a target computes an op with the reference."""

from dataclasses import replace

import numpy as np

from bench.candidates import Trial, sampled
from bench.tolerance import TOLERANCE, relative_error
from layoutc.codegen.cpu import cpu_target, machine_named
from tests.cuda.arrays import run_in_place

# Any CPU runs the tilings of any other: LLVM splits vectors that are too wide for it.
CPUS = [
    cpu_target(replace(machine_named("cpu"), lanes=lanes, registers=registers, add_ports=0))
    for lanes, registers in ((4, 32), (8, 16), (16, 32))
]
ZEN = cpu_target(replace(CPUS[2].machine, vector_ports=1, add_ports=1))  # takes fast inner products


def check_candidates(target, op, *operands, each=4, choose=None, tolerance=TOLERANCE):
    """Check `each` candidates of every algorithm, or those chosen. Gives their algorithms."""
    trial = Trial.of(target, op, operands, choose or sampled(each, repr(op)))
    assert trial.candidates, "the target has no kernel"
    model = trial.load(target)
    if target.emitter.runtime == "cpu":
        # A first run leaves NaN all over the arena, to show up any read of what was not written.
        model.run({k: x * np.nan if x.dtype.kind == "f" else x for k, x in trial.inputs.items()})
    for name, actual in run(target, model, trial.inputs).items():
        candidate = trial.candidates[int(name.split()[0])]
        assert_close(actual, trial.expected[name], tolerance, candidate)
    return {candidate.algorithm for candidate in trial.candidates}


def run(target, model, inputs):
    """On CUDA in the caller's own arrays, where the stand-in sees any access past their ends."""
    return run_in_place(model, inputs) if target.emitter.runtime == "cuda" else model.run(inputs)


def assert_close(actual, expected, tolerance, label):
    assert actual.shape == expected.shape, label
    exact = ~np.isfinite(expected) if expected.dtype.kind == "f" else np.ones_like(expected, bool)
    np.testing.assert_array_equal(actual[exact], expected[exact], str(label))
    if not exact.all():
        assert relative_error(actual[~exact], expected[~exact]) <= tolerance, label


def names(algorithms):
    return {algorithm.name for algorithm in algorithms}
