"""Random graphs under random legal plans, against onnxruntime and the interpreter."""

import random
from dataclasses import replace

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCE
from layoutc.codegen import target_named
from layoutc.codegen.cpu import cpu_target
from layoutc.compiler import Compiler
from layoutc.insight.references import Reference
from layoutc.ir import interpret
from layoutc.passes import FoldConstants, Select
from layoutc.passes.selection import Choices
from layoutc.passes.selection.problem import members
from layoutc.runtime.profiler import Profiler
from tests.cuda.arrays import run_in_place
from tests.kernels.harness import CPUS, ZEN, assert_close
from tests.support import assert_matches, random_inputs
from tests.trust.random_graphs import BlockGraph, NonFiniteGraph, RandomGraph, TensorCoreGraph

GPUS = {
    "sm_80": ("fp32", "fp16", "tf32", "bf16"),
    "sm_75": ("fp32", "fp16"),
    "sm_90a": ("fp16", "tf32", "bf16", "fp16", "tf32", "bf16", "fp32"),
}


def seeds(quick, total):
    return [
        pytest.param(seed, marks=[pytest.mark.sweep] * (seed >= quick)) for seed in range(total)
    ]


def under_a_random_plan(graph, target, rng, path, winograd=True, favoured=None):
    graph = Compiler(target).optimised(graph)
    select, plan = Select(target.kernels, Choices(winograd=winograd, breadth=3)), {}
    covered, every = set(), select.offers(graph)
    # Groups come first, since one is offered only at the last of its nodes.
    anchors = [node for node, offers in every.items() if any(c.covers for c in offers)]
    for node in dict.fromkeys([*anchors, *every]):
        offers = [c for c in every[node] if covered.isdisjoint(members(node, c))]
        if not offers:
            continue
        names = sorted({c.algorithm.name for c in offers})
        name = favoured if favoured in names else rng.choice(names)
        plan[node] = rng.choice([c for c in offers if c.algorithm.name == name])
        covered.update(members(node, plan[node]))
    program = target.write_trial(FoldConstants()(select.apply(graph, plan)), path)

    if (
        target.emitter.runtime == "cpu"
    ):  # the stand-in driver has its own check of what was never written
        poisoned = np.full(program.arena_bytes + 1, 0xFF, np.uint8)
        return Profiler(path, rng.randint(1, 3), arena=poisoned)
    return layoutc.load(path)


def check(seed, target, path):
    model = RandomGraph(seed).model()
    inputs = random_inputs(graph := layoutc.read(model))
    actual = under_a_random_plan(graph, target, random.Random(seed), path).run(inputs)
    assert_matches(actual, OnnxRuntime(model, optimise=False).run(inputs))


@pytest.mark.parametrize("seed", seeds(30, 4400))
def test_on_the_cpu(seed, tmp_path):
    check(seed, target_named("cpu") if seed % 2 else CPUS[seed % 3], tmp_path / "model.so")


@pytest.mark.parametrize("seed", seeds(2, 60))
@pytest.mark.parametrize("algorithm", BlockGraph.BLOCKS)
def test_groups_and_fast_products_give_the_same_bits_on_any_threads(algorithm, seed, tmp_path):
    """With so small a cache, small images are cut into strips."""
    machine = (ZEN if "fip" in algorithm or seed % 4 == 3 else CPUS[seed % 3]).machine
    target, path = cpu_target(replace(machine, l2_bytes=16 << 10)), tmp_path / "model.so"
    for attempt in range(100 * seed, 100 * seed + 20):
        model = BlockGraph(attempt, algorithm).model()
        inputs, rng = random_inputs(graph := layoutc.read(model)), random.Random(attempt)
        profiler = under_a_random_plan(graph, target, rng, path, favoured=algorithm)
        if any(kernel.algorithm.startswith(f"{algorithm}(") for kernel in profiler.kernels):
            break
    else:
        pytest.fail(f"no graph took {algorithm}")
    actual = profiler.run(inputs)
    assert_matches(actual, OnnxRuntime(model, optimise=False).run(inputs))
    for threads in (1, 2, 5):
        np.testing.assert_equal(layoutc.load(path, threads=threads).run(inputs), actual)


@pytest.mark.parametrize("seed", seeds(4, 600))
@pytest.mark.parametrize("arch", GPUS)
def test_on_cuda(arch, seed, cuda, tmp_path):
    """Each architecture has graphs of its own, and takes its precisions in turn."""
    precision = GPUS[arch][seed % len(GPUS[arch])]
    kind = TensorCoreGraph if seed % 5 < (4 if arch == "sm_90a" else 2) else RandomGraph
    seed += 10_000 * (1 + list(GPUS).index(arch))
    model = kind(seed).model()
    inputs = random_inputs(graph := layoutc.read(model))
    target, path = cuda(precision, arch), tmp_path / "model.so"
    actual = run_in_place(under_a_random_plan(graph, target, random.Random(seed), path), inputs)
    if precision == "fp32":
        assert_matches(actual, OnnxRuntime(model, optimise=False).run(inputs))
    else:
        assert_within_rounding(actual, graph, inputs, precision)


def assert_within_rounding(actual, graph, inputs, precision):
    """As `verify` judges: a softmax or a small difference may magnify the products' rounding."""
    reference = Reference(graph, inputs, precision)
    for name, allowed in reference.allowed.items():
        assert reference.compare(name, actual[name]).error <= allowed, name


def check_non_finite(seed, target, path):
    """onnxruntime's maxima drop NaN, so the reference is the graph as it is read, interpreted."""
    random_graph = NonFiniteGraph(seed)
    graph, inputs = layoutc.read(random_graph.model()), {"x": random_graph.input()}
    rng = random.Random(seed)
    actual = under_a_random_plan(graph, target, rng, path, winograd=False).run(inputs)
    with np.errstate(all="ignore"):
        for name, expected in interpret(graph, inputs).items():
            assert_close(actual[name], expected, TOLERANCE, name)


@pytest.mark.parametrize("seed", seeds(8, 400))
def test_nan_infinity_and_signed_zeros_on_the_cpu(seed, tmp_path):
    check_non_finite(seed, CPUS[seed % 3], tmp_path / "model.so")


@pytest.mark.parametrize("seed", seeds(2, 100))
def test_nan_infinity_and_signed_zeros_on_cuda(seed, cuda, tmp_path):
    check_non_finite(10_000 + seed, cuda(), tmp_path / "model.so")
