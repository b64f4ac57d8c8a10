"""The kernel of "Adding a kernel" in docs/architecture.md."""

import re
import sys
import types
from pathlib import Path

import pytest

from bench.tolerance import TOLERANCES
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.insight.explanation import explain
from layoutc.ir import Arg, Builder, DType, call, interpret
from layoutc.ops import Elementwise
from layoutc.passes import STANDARD
from layoutc.passes.selection import Choices, Match
from tests.kernels.test_contractions import conv
from tests.support import assert_matches, compiled, normal, random_inputs

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def worked_example():
    """The code of "Adding a kernel", as a module."""
    _, section = (ROOT / "docs/architecture.md").read_text().split("## Adding a kernel\n")
    blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    module = sys.modules["worked_example"] = types.ModuleType("worked_example")
    exec("\n".join(blocks), vars(module))
    return module


def test_the_kernel_in_the_docs(worked_example, target):
    target.kernels.adopt([worked_example.CpuActivationPool, worked_example.CudaActivationPool])
    worked_example.test_activation_pool(target)


def test_the_kernel_in_the_docs_takes_float16(worked_example, cuda):
    builder, target = Builder(), cuda("fp16")
    target.kernels.adopt([worked_example.CudaActivationPool])
    x = builder.add(Elementwise(call("max", Arg(0), 0)), builder.input("x", (1, 8, 6, 6)))
    x = builder.add(worked_example.POOL, x)
    graph = builder.finish({"y": builder.add(conv(), x, builder.constant(normal(8, 8, 1, 1)))})
    result, inputs = compiled(graph, target), random_inputs(graph)
    (fused,) = (node for node in result.nodes if node.algorithm.name == "activation_pool")
    assert fused.output.type.dtype is DType.f16
    assert_matches(result.model.run(inputs), interpret(graph, inputs), TOLERANCES["fp16"])


def test_explain_does_not_call_a_chosen_group_declined(worked_example):
    class PoolActivation(worked_example.CpuActivationPool):
        @classmethod
        def match(cls, node, graph, choices):
            if node.op == relu:  # which commutes with a maximum
                pool, op = node.inputs[0].node, worked_example.ActivationPool(relu.formula)
                yield Match((pool, node), op, pool.inputs, node.outputs)

    builder, relu = Builder(), Elementwise(call("max", Arg(0), 0))
    pooled = builder.add(worked_example.POOL, builder.input("x", (1, 16, 8, 8)))
    graph = builder.finish({"y": builder.add(relu, pooled)})
    pipeline = STANDARD.with_kernels(PoolActivation)
    explained = explain(graph, Compiler(target_named("cpu"), Choices("nhwc"), pipeline))
    assert any("it covers pool and elementwise" in step.note for step in explained.steps)
    assert not explained.declined


def test_explain_gives_the_cost_of_a_group_that_loses(worked_example):
    class Dear(worked_example.CpuActivationPool):
        @classmethod
        def candidates(cls, op, node, options):
            layout = node.output.type.layout
            yield cls(options.machine).offer([layout], [layout], 10**9)

    builder = Builder()
    x = builder.add(Elementwise(call("max", Arg(0), 0)), builder.input("x", (1, 16, 8, 8)))
    graph = builder.finish({"y": builder.add(worked_example.POOL, x)})
    compiler = Compiler(target_named("cpu"), pipeline=STANDARD.with_kernels(Dear))
    (declined,) = explain(graph, compiler).declined
    assert declined.reason.startswith("activation_pool takes 1,000,000,001 cycles")
