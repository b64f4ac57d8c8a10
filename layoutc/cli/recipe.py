"""The options that say which model to compile and how, which three commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from layoutc.cli.options import by_name, sizes_of
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from layoutc.compiler import Compiler
    from layoutc.ir import Graph

_TARGETS = (
    "cpu (this machine), cpu:x86-64, cpu:avx2, cpu:avx512, cpu:aarch64, cuda, "
    "or cuda with architectures, such as cuda:sm_90."
)


@dataclass(frozen=True)
class Recipe:
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX file, or a Caffe prototxt.")
    ]
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A Caffe model's weights: .caffemodel or HDF5."),
    ] = None
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Compile a Caffe definition alone, for timing.")
    ] = False
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=1x3x224x224", help="Fix an input's shape. May be repeated."),
    ] = None
    outputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Tensors to return in place of the model's own."),
    ] = None
    target: Annotated[str, typer.Option(help=_TARGETS)] = "cpu"
    precision: Annotated[
        Literal["fp32", "tf32", "fp16"],
        typer.Option(help="On CUDA, tf32 and fp16 multiply on tensor cores, and sum in fp32."),
    ] = "fp32"
    layout: Annotated[
        Literal["auto", "nchw", "nhwc", "chwn", "blocked"],
        typer.Option(help="Keep every image tensor in one layout, or choose for each."),
    ] = "auto"
    winograd: Annotated[
        Literal["auto", "off"], typer.Option(help="Whether convolutions may use Winograd.")
    ] = "auto"
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose kernels by measuring them on this machine.")
    ] = False
    passes: Annotated[
        list[str] | None,
        typer.Option(
            "--pass", metavar="FILE.py:NAME", help="A pass or a pipeline. May be repeated."
        ),
    ] = None
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the IR after each pass.")
    ] = None

    def compiler(self, progress: Callable[[str, int, int], None]) -> Compiler:
        from layoutc.cli.plugins import pipeline_with
        from layoutc.codegen import target_named
        from layoutc.compiler import Compiler
        from layoutc.passes.selection import Choices

        target, pipeline = (
            target_named(self.target, self.precision),
            pipeline_with(self.passes or ()),
        )
        choices = Choices(self.layout, self.winograd == "auto")
        return Compiler(target, choices, pipeline, self.tune, self.dump, progress)

    def graph(self) -> Graph:
        from layoutc.frontends import read

        return read(
            self.model,
            weights=self.weights,
            random_weights=self.random_weights,
            shapes={
                x: sizes_of("--shape", text, "1x3x224x224")
                for x, text in by_name("--shape", self.shape or ()).items()
            },
            outputs=self.outputs.split(",") if self.outputs else None,
        )

    def protect(self, path: Path, what: str) -> None:
        for role, own in (("model", self.model), ("weights", self.weights)):
            if own and own.resolve() == path.resolve():
                raise UsageError(f"the {what} would overwrite the {role} {own}. Name another file.")


def takes_recipe(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the recipe's fields in place of the command's first parameter."""

    @functools.wraps(command)
    def gathering(**options: Any) -> None:
        command(Recipe(**{x.name: options.pop(x.name) for x in fields(Recipe)}), **options)

    shared, own = (
        inspect.signature(x, eval_str=True).parameters.values() for x in (Recipe, command)
    )
    parameters = [*shared, *list(own)[1:]]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering
