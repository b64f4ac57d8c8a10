"""The pipeline: from a model to a library."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from onnx import ModelProto

from layoutc import passes
from layoutc.codegen import (
    AnyTarget,
    Destination,
    Precision,
    Program,
    Progress,
    Tune,
    plan_program,
    require_tunable,
    target_named,
    write_library,
)
from layoutc.errors import UsageError
from layoutc.frontends import read
from layoutc.ir import Graph, verify
from layoutc.passes.selection import Choices, LayoutChoice
from layoutc.runtime import Model, load

TIDY: tuple[passes.Pass, ...] = (
    passes.FoldConstants(),
    passes.Simplify(),
    passes.ShareCommonSubexpressions(),
)

OPTIMIZE: tuple[passes.Pass, ...] = (
    passes.RemoveDeadCode(),
    passes.WidenHalves(),
    *TIDY,
    passes.SinkDimshuffles(),
    *TIDY,
    passes.AbsorbDimshuffles(),
    passes.SeparatePools(),
    passes.FoldPadding(),
    passes.FoldBatchNorm(),
    passes.FuseElementwise(),
    passes.FuseEpilogues(),
    passes.FuseStatistics(),
)


def build(
    graph: Graph,
    target: AnyTarget,
    choices: Choices,
    destination: Destination,
    progress: Progress = lambda stage, done, total: None,
    *,
    tune: bool = False,
    optimize: Sequence[passes.Pass] = OPTIMIZE,
) -> Program:
    pipeline: list[passes.Pass] = [
        *optimize,
        *target.passes,
        Tune(require_tunable(target), choices, progress)
        if tune
        else passes.Select(target, choices),
        passes.FoldConstants(),
    ]
    verify(graph)
    for done, run_pass in enumerate(pipeline):
        progress("Optimising", done, len(pipeline))
        graph = run_pass(graph)
        verify(graph)
    progress("Scheduling kernels", 0, 1)
    program = plan_program(graph, target)
    write_library(program, destination, progress)
    return program


def compile(
    model: Graph | str | os.PathLike[str] | ModelProto,
    *,
    target: str = "cpu",
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
    precision: Precision = "fp32",
    layout: LayoutChoice = "auto",
    winograd: Literal["auto", "off"] = "auto",
    tune: bool = False,
) -> Model:
    """Compile a model and load the result.

    The library goes to `output`, with a header beside it; without one, nothing is kept. `name`
    is the prefix of the C symbols, by default the file's own. With `tune`, kernels are chosen by
    measuring them on this machine.
    """
    for option, value, allowed in (
        ("precision", precision, get_args(Precision)),
        ("layout", layout, get_args(LayoutChoice)),
        ("winograd", winograd, ("auto", "off")),
    ):
        if value not in allowed:
            raise UsageError(f"{option} must be one of {', '.join(allowed)}, not {value!r}")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(model) if isinstance(model, str | os.PathLike) else None
        destination = Destination.checked(Path(output or Path(folder, "model.so")), name, source)
        chosen = target_named(target, precision)
        graph = model if isinstance(model, Graph) else read(model)
        build(graph, chosen, Choices(layout, winograd == "auto"), destination, tune=tune)
        return load(destination.library)
