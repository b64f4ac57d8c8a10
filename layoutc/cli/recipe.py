"""The options that say which model to compile and how, which three commands share."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from layoutc.cli.images import (
    Crop,
    ImageChannels,
    ImageMean,
    ImageScale,
    ImageStd,
    Resize,
    ResizeFilter,
    image_options,
)
from layoutc.cli.options import (
    Place,
    PlaceAmong,
    by_name,
    extents_of,
    placement_request,
    sizes_by_name,
)
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from layoutc.codegen import Precision
    from layoutc.compiler import Compiler
    from layoutc.ir import Graph

_TARGETS = (
    "cpu (this machine), cpu:x86-64, cpu:avx2, cpu:avx512, cpu:zen4, cpu:aarch64, "
    "several CPUs such as cpu:avx512,avx2, cuda, cuda with architectures such as cuda:sm_90, "
    "or cpu+cuda, which places each layer."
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
        Literal["fp32", "tf32", "fp16", "bf16", "int8"],
        typer.Option(
            help="What products multiply. tf32 and fp16 are for CUDA, and int8 needs --calibrate."
        ),
    ] = "fp32"
    calibrate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SOURCE",
            help="Inputs to quantise by, as `run` takes them and with its options for images.",
        ),
    ] = None
    resize: Resize = None
    filter: ResizeFilter = None
    crop: Crop = None
    mean: ImageMean = None
    std: ImageStd = None
    scale: ImageScale = None
    channels: ImageChannels = None
    store_weights: Annotated[
        Literal["fp32", "fp16", "int8", "int4"],
        typer.Option(help="Round weights to this for a smaller library. Products stay in fp32."),
    ] = "fp32"
    layout: Annotated[
        Literal["auto", "nchw", "nhwc", "chwn", "blocked"],
        typer.Option(help="Keep every image tensor in one layout, or choose for each."),
    ] = "auto"
    winograd: Annotated[
        Literal["auto", "off", "at-load"],
        typer.Option(
            help="Whether products may use Winograd or Strassen. With at-load, the library is "
            "smaller, and transforms its weights as it loads."
        ),
    ] = "auto"
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose kernels by measuring them on this machine.")
    ] = False
    device: Annotated[int, typer.Option(min=0, help="The GPU to tune on, or to verify on.")] = 0
    place: Place = None
    devices: PlaceAmong = None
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

    def prepared(self, progress: Callable[[str, int, int], None]) -> tuple[Graph, Compiler]:
        """The model, and its compiler. What calibrating finds is printed."""
        compiler, graph = self.compiler(progress), self.graph()
        if self.calibrate:
            sources = by_name("--calibrate", self.calibrate, list(graph.inputs))
            compiler, calibration = compiler.calibrated(graph, sources, self._image_options)
            print(calibration, file=sys.stderr)
        return graph, compiler.storing(self.store_weights)

    def compiler(self, progress: Callable[[str, int, int], None]) -> Compiler:
        from layoutc.api import choices_of
        from layoutc.cli.plugins import pipeline_with
        from layoutc.placement.compiler import compiler_for

        if not self.calibrate and any(x is not None for x in self._image_options.values()):
            raise UsageError("options for images, such as --resize and --mean, are for --calibrate")
        request = placement_request(self.place, self.devices)
        return replace(
            compiler_for(self.target, self.float_precision, self.device, request),
            choices=choices_of(self.layout, self.winograd),
            pipeline=pipeline_with(self.passes or ()),
            tune=self.tune,
            dump=self.dump,
            progress=progress,
            keep_cache=self.keep_cache,
        )

    @property
    def float_precision(self) -> Precision:
        from layoutc.api import float_precision

        return float_precision(self.precision, bool(self.calibrate))

    @property
    def _image_options(self) -> dict[str, Any]:
        given = self.resize, self.filter, self.crop, self.mean, self.std, self.scale, self.channels
        return image_options(*given)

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
        sources = (Path(x.rpartition("=")[2]) for x in self.calibrate or ())
        files += [("calibration data", source) for source in sources]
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
