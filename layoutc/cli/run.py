import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from layoutc.cli.options import Threads, by_name, sizes_of
from layoutc.errors import UsageError

_USUAL_BATCH = 64


def run(
    libraries: Annotated[
        list[Path], typer.Argument(metavar="LIB.so...", help="A library, or one for each target.")
    ],
    input: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SOURCE",
            help="An .npy file, an LMDB, or an image, folder or list of them.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.npy|OUT.npz", help="Save the outputs."),
    ] = None,
    threads: Threads = None,
    device: Annotated[
        int | None, typer.Option(min=0, help="The GPU to run a CUDA library on.")
    ] = None,
    devices: Annotated[
        str | None,
        typer.Option(metavar="cpu=0.4,cuda:0=0.6|auto", help="Split each batch over devices."),
    ] = None,
    batch: Annotated[
        int | None, typer.Option(min=1, help="Rows at a time. About 64 by default.")
    ] = None,
    prefetch_mb: Annotated[float, typer.Option(min=0, help="Memory for fetching ahead.")] = 300,
    resize: Annotated[
        str | None, typer.Option(metavar="256x256", help="Resize images first.")
    ] = None,
    crop: Annotated[int | None, typer.Option(min=1, help="Keep the central square.")] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="104,117,123|FILE", help="Subtract this from each image.")
    ] = None,
    scale: Annotated[float | None, typer.Option(help="Then multiply by this.")] = None,
    channels: Annotated[
        Literal["rgb", "bgr", "gray"] | None, typer.Option(help="RGB for files, BGR for LMDB.")
    ] = None,
) -> None:
    """Run a compiled library over arrays, images or an LMDB of any size."""
    from layoutc.cli.summary import Summary
    from layoutc.data.devices import Libraries
    from layoutc.data.feeding import InputFiles
    from layoutc.data.saving import saving
    from layoutc.data.split import Split
    from layoutc.progress import progress_bar

    with ExitStack() as stack:
        compiled = Libraries.of(libraries)
        split = stack.enter_context(Split(compiled, compiled.shares(devices, device), threads))
        if len(split.shares) > 1:
            shares = (f"{name} takes {share:.0%}" for name, share in split.shares.items())
            print(f"Of each batch, {', '.join(shares)}", file=sys.stderr)
        named = by_name("--input", input or (), list(split.model.inputs))
        files = {name: Path(path) for name, path in named.items()}
        if output and output.resolve() in [
            path.resolve() for path in (*files.values(), *libraries)
        ]:
            raise UsageError(
                f"the output would overwrite {output}, which is read. Name another file."
            )
        feed = InputFiles(
            split.model,
            files,
            batch or split.batch_size(_USUAL_BATCH),
            prefetch_mb,
            resize=sizes_of("--resize", resize, "256x256") if resize else None,
            crop=crop,
            mean=_numbers_or_path(mean) if mean else None,
            scale=scale,
            channels=channels,
        )
        _, tensors = split.model._tensors(feed.rows)
        save = stack.enter_context(saving(output, tensors)) if output else lambda _: None
        progress, summary = stack.enter_context(progress_bar("Running")), Summary(tensors)
        for done, results in enumerate(split.map(feed), 1):
            save(results)
            summary.add(results)
            progress("Running", done, len(feed))
    print(summary)


def _numbers_or_path(text: str) -> list[float] | str:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        return text
