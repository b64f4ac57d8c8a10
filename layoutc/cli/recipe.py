"""The options that say which model to compile and how, which three commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from layoutc.cli.options import by_name, extents_of, sizes_by_name
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from layoutc.compiler import Compiler
    from layoutc.ir import Graph

_TARGETS = (
    "cpu (this machine), cpu:x86-64, cpu:avx2, cpu:avx512, cpu:zen4, cpu:aarch64, "
    "several CPUs such as cpu:avx512,avx2, cuda, or cuda with architectures, such as cuda:sm_90."
)


@dataclass(frozen=True)
class Recipe:
    """A model and the options to compile it with. The fields are the command line's."""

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
        typer.Option(
            metavar="NAME=1x3x32..960x224",
            help="An input's shape, or a named dimension's size. "
            "32..960 is a range, and 32..960:32 has a step. May be repeated.",
        ),
    ] = None
    usual: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=1x3x640x224",
            help="The size within the ranges that matters most for speed. May be repeated.",
        ),
    ] = None
    inputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Inner tensors to take as inputs."),
    ] = None
    outputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Tensors to return in place of the model's own."),
    ] = None
    constant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE|FILE.npy", help="Fix an input's value. May be repeated."),
    ] = None
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=0.1..1",
            help="The values of an input that gives a size, or a Loop's trips. May be repeated.",
        ),
    ] = None
    target: Annotated[str, typer.Option(help=_TARGETS)] = "cpu"
    precision: Annotated[
        Literal["fp32", "tf32", "fp16", "bf16"],
        typer.Option(help="On CUDA, all but fp32 multiply on tensor cores, and sum in fp32."),
    ] = "fp32"
    layout: Annotated[
        Literal["auto", "nchw", "nhwc", "chwn", "blocked"],
        typer.Option(help="Keep every image tensor in one layout, or choose for each."),
    ] = "auto"
    winograd: Annotated[
        Literal["auto", "off"], typer.Option(help="Whether products may use Winograd or Strassen.")
    ] = "auto"
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose kernels by measuring them on this machine.")
    ] = False
    device: Annotated[int, typer.Option(min=0, help="The GPU to tune on, or to verify on.")] = 0
    keep_cache: Annotated[
        bool,
        typer.Option(
            "--keep-cache", help="Keep a decoder's cache in the context, and only append to it."
        ),
    ] = False
    passes: Annotated[
        list[str] | None,
        typer.Option(
            "--pass",
            metavar="FILE.py:NAME",
            help="A pass, a pipeline or a converter. May be repeated.",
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
            target_named(self.target, self.precision, self.device),
            pipeline_with(self.passes or ()),
        )
        choices = Choices(self.layout, self.winograd == "auto")
        return Compiler(target, choices, pipeline, self.tune, self.dump, progress, self.keep_cache)

    def graph(self) -> Graph:
        from layoutc.frontends import read

        if self.passes:
            from layoutc.cli.plugins import pipeline_with

            pipeline_with(self.passes)  # a plugin's converters register as it loads
        return read(
            self.model,
            weights=self.weights,
            random_weights=self.random_weights,
            shapes={
                x: extents_of("--shape", text, "1x3x224x224 or 1x3x32..960x32..960")
                for x, text in by_name("--shape", self.shape or ()).items()
            },
            usual=sizes_by_name("--usual", self.usual),
            inputs=self.inputs.split(",") if self.inputs else None,
            outputs=self.outputs.split(",") if self.outputs else None,
            constants={name: _value_of(text) for name, text in self._constants.items()},
            bounds={x: _ends_of(text) for x, text in by_name("--bound", self.bound or ()).items()},
        )

    @property
    def _constants(self) -> dict[str, str]:
        return by_name("--constant", self.constant or ())

    def protect(self, path: Path, what: str) -> None:
        files = [("constant", Path(x)) for x in self._constants.values() if x.endswith(".npy")]
        for role, own in (("model", self.model), ("weights", self.weights), *files):
            if own and own.resolve() == path.resolve():
                raise UsageError(f"the {what} would overwrite the {role} {own}. Name another file.")


def _value_of(text: str) -> ArrayLike:
    """A .npy file, a number, true or false, or several of those with commas between."""
    from layoutc.data.arrays import mapped

    if text.endswith((".npy", ".npz")):
        return mapped(Path(text))
    try:
        numbers = [_number_of(word) for word in text.strip("[]").split(",")]
    except ValueError:
        raise UsageError(
            f"--constant takes a value such as 0.25, true or 1,3,224,224, or FILE.npy, not {text!r}"
        ) from None
    return numbers if len(numbers) > 1 else numbers[0]


def _ends_of(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        raise UsageError(f"--bound takes a range such as 0.1..1, not {text!r}") from None
    return low, high


def _number_of(word: str) -> float:
    """Whole numbers stay integers, since a float holds only 53 bits."""
    word = word.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("+-").isdigit() else float(word)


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
