"""Random graphs with run-time sizes, each at four sizes against onnxruntime.

LAYOUTC_SEEDS=500..999 chooses the seeds, so that a sweep can be run in parts.
"""

import os
import random

import numpy as np
import pytest

from bench.peers import OnnxRuntime
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.ir import interpret
from tests.cuda.arrays import run_in_place
from tests.kernels.harness import CPUS
from tests.support import assert_matches
from tests.trust import test_random_plans
from tests.trust.symbolic_graphs import SymbolicGraph
from tests.trust.test_random_plans import GPUS, assert_within_rounding, under_a_random_plan

BUILDS = [(arch, precision) for arch, precisions in GPUS.items() for precision in precisions]


def seeds(quick, total):
    first, last = map(int, os.environ.get("LAYOUTC_SEEDS", f"0..{total}").split(".."))
    return test_random_plans.seeds(quick, total)[first : last + 1]


def check(seed, prepare):
    random_graph = SymbolicGraph(seed)
    model = random_graph.model()
    run, peer = prepare(random_graph.read(model)), OnnxRuntime(model, optimise=False)
    for inputs in random_graph.feeds:
        assert_matches(run(inputs), peer.run(inputs))


def check_compiled(seed, target, path):
    check(seed, lambda graph: under_a_random_plan(graph, target, random.Random(seed), path).run)


@pytest.mark.parametrize("seed", seeds(20, 2000))
def test_on_the_interpreter(seed):
    def prepare(graph):
        optimised = Compiler(target_named("cpu")).optimised(graph)
        return lambda inputs: interpret(optimised, inputs)

    with np.errstate(all="ignore"):
        check(20_000 + seed, prepare)


@pytest.mark.parametrize("seed", seeds(3, 2000))
def test_on_the_cpu(seed, tmp_path):
    check_compiled(seed, target_named("cpu") if seed % 2 else CPUS[seed % 3], tmp_path / "model.so")


@pytest.mark.parametrize("seed", seeds(1, 300))
def test_on_cuda(seed, cuda, tmp_path):
    """In turn on each architecture, and in each of its precisions."""
    arch, precision = BUILDS[seed % len(BUILDS)]
    random_graph = SymbolicGraph(10_000 + seed)
    graph = random_graph.read(onnx_model := random_graph.model())
    target = cuda(precision, arch)
    model = under_a_random_plan(graph, target, random.Random(seed), tmp_path / "model.so")
    peer = OnnxRuntime(onnx_model, optimise=False)
    for inputs in random_graph.feeds:
        actual = run_in_place(model, inputs)
        if precision == "fp32":
            assert_matches(actual, peer.run(inputs))
        else:
            assert_within_rounding(actual, graph, inputs, precision)
        # The second time, its steps are a graph with branches.
        np.testing.assert_equal(run_in_place(model, inputs), actual)
