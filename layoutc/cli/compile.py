import re
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from layoutc.cli.options import by_name
from layoutc.errors import UsageError


def compile(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX file, or a Caffe prototxt.")
    ],
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A Caffe model's weights: .caffemodel or HDF5."),
    ] = None,
    random_weights: Annotated[
        bool,
        typer.Option("--random-weights", help="Compile a Caffe definition alone, for timing."),
    ] = False,
    target: Annotated[
        str,
        typer.Option(
            help="cpu (this machine), cpu:x86-64, cpu:avx2, cpu:avx512, cpu:aarch64, cuda, "
            "or cuda with architectures, such as cuda:sm_90."
        ),
    ] = "cpu",
    precision: Annotated[
        Literal["fp32", "tf32", "fp16"],
        typer.Option(help="On CUDA, tf32 and fp16 multiply on tensor cores, and sum in fp32."),
    ] = "fp32",
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.so", help="By default, the model's name."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX", help="Prefix of the C symbols. By default, the output's name."
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=1x3x224x224", help="Fix an input's shape. May be repeated."),
    ] = None,
    outputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Tensors to return in place of the model's own."),
    ] = None,
    layout: Annotated[
        Literal["auto", "nchw", "nhwc", "chwn", "blocked"],
        typer.Option(help="Keep every image tensor in one layout, or choose for each."),
    ] = "auto",
    winograd: Annotated[
        Literal["auto", "off"], typer.Option(help="Whether 3x3 convolutions may use Winograd.")
    ] = "auto",
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose kernels by measuring them on this machine.")
    ] = False,
) -> None:
    """Compile a model to a shared library and a C header."""
    from layoutc.cli.progress import progress_bar

    started = time.perf_counter()
    shapes = {input: _sizes(text) for input, text in by_name("--shape", shape or ()).items()}
    with progress_bar() as progress:
        from layoutc.codegen import Destination, target_named
        from layoutc.compiler import build
        from layoutc.frontends import read
        from layoutc.passes.selection import Choices

        chosen = target_named(target, precision)
        destination = Destination.checked(output or Path(f"{model.stem}.so"), name, model)
        if weights and weights.resolve() == destination.library.resolve():
            raise UsageError(f"the library would overwrite the weights {weights}")
        graph = read(
            model,
            weights=weights,
            random_weights=random_weights,
            shapes=shapes,
            outputs=outputs.split(",") if outputs else None,
        )
        build(graph, chosen, Choices(layout, winograd == "auto"), destination, progress, tune=tune)

    print(
        f"Wrote {destination.library} ({destination.library.stat().st_size / 1e6:.1f} MB) and "
        f"{destination.header} for {chosen.machine.name} in {time.perf_counter() - started:.1f} s",
        file=sys.stderr,
    )


def _sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+([x,][0-9]+)*", text):
        raise UsageError(f"--shape takes sizes such as 1x3x224x224, not {text!r}")
    return tuple(map(int, re.split("[x,]", text)))
