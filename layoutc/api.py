"""`layoutc.compile`, and the options that it shares with the command line."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from onnx import ModelProto

from layoutc.codegen import Destination, Precision, write_variants
from layoutc.errors import UsageError
from layoutc.frontends import read
from layoutc.ir import Graph
from layoutc.passes import STANDARD, Pipeline
from layoutc.passes.quantisation.narrow_weights import StoredWeights
from layoutc.passes.selection import Choices, LayoutChoice
from layoutc.placement.compiler import PlacedCompiler, compiler_for
from layoutc.placement.request import PlacementRequest
from layoutc.runtime import Model, load

PrecisionChoice = Literal[Precision, "int8"]
WinogradChoice = Literal["auto", "off", "at-load"]


def compile(
    model: Graph | str | os.PathLike[str] | ModelProto,
    *,
    target: str = "cpu",
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
    batch: int | Sequence[int] = (),
    precision: PrecisionChoice = "fp32",
    layout: LayoutChoice = "auto",
    winograd: WinogradChoice = "auto",
    tune: bool = False,
    pipeline: Pipeline = STANDARD,
    dump: str | os.PathLike[str] | None = None,
    keep_cache: bool = False,
    device: int = 0,
    calibrate: Any = None,
    store_weights: StoredWeights = "fp32",
    place: Mapping[str, str] | None = None,
    devices: str | None = None,
) -> Model:
    """Compile a model and load the result.

    The library goes to `output`, with a header beside it; without one, nothing is kept. `name`
    is the prefix of the C symbols, by default the file's own. Each size in `batch` gets a plan of
    its own. With `tune`, kernels are chosen by measuring them on this machine. `dump` is a folder
    for the IR after each pass. With `keep_cache`, a decoder's cache stays in the loaded model, and
    is neither an input nor an output. `device` is the GPU to tune on and to load the model on.
    The precision int8 needs inputs to `calibrate` on: a file, an array, those by input, or batches.
    `place` splits layers over the CPU and GPUs by name, and `devices` has that chosen.
    """
    for option, value, allowed in (
        ("precision", precision, get_args(PrecisionChoice)),
        ("layout", layout, get_args(LayoutChoice)),
        ("winograd", winograd, get_args(WinogradChoice)),
        ("store_weights", store_weights, get_args(StoredWeights)),
    ):
        if value not in allowed:
            raise UsageError(f"{option} must be one of {', '.join(allowed)}, not {value!r}")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(model) if isinstance(model, str | os.PathLike) else None
        shared = Path(folder, "model.so")
        destination = Destination.checked(Path(output or shared), name, source)
        choices, dumps = choices_of(layout, winograd), Path(dump) if dump else None
        floats = float_precision(precision, calibrate is not None)
        compiler = replace(
            compiler_for(target, floats, device, PlacementRequest.parsed(place, devices)),
            choices=choices,
            pipeline=pipeline,
            tune=tune,
            dump=dumps,
            keep_cache=keep_cache,
        )
        graph = model if isinstance(model, Graph) else read(model)
        if calibrate is not None:
            compiler, _ = compiler.calibrated(graph, calibrate, {})
        compiler = compiler.storing(store_weights)
        variants = compiler.variants(graph, [batch] if isinstance(batch, int) else batch)
        write_variants(variants, destination)
        if destination.is_archive:  # which cannot be loaded
            destination = Destination(shared, "model")
            write_variants(variants, destination)
        return load(
            destination.library, device=0 if isinstance(compiler, PlacedCompiler) else device
        )


def choices_of(layout: LayoutChoice, winograd: WinogradChoice) -> Choices:
    return Choices(layout, winograd != "off", at_load=winograd == "at-load")


def float_precision(precision: PrecisionChoice, has_calibration: bool) -> Precision:
    """That of whatever is not quantised."""
    if precision == "int8" and not has_calibration:
        raise UsageError(
            "precision int8 quantises a float model, and needs some of its inputs: give "
            "--calibrate SOURCE. A model that is quantised already needs neither."
        )
    if precision != "int8" and has_calibration:
        raise UsageError("--calibrate is for quantising. Add --precision int8.")
    return "fp32" if precision == "int8" else precision
