import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from layoutc.cli.options import Threads, by_name
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from layoutc.data.feeding import InputFiles
    from layoutc.data.split import Arrays, Split

_USUAL_BATCH, _USUAL_TOP = 64, 5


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
    resize: Resize = None,
    filter: ResizeFilter = None,
    crop: Crop = None,
    mean: ImageMean = None,
    std: ImageStd = None,
    scale: ImageScale = None,
    channels: ImageChannels = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Print each sample's name and so many best classes.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Names of the classes, one on each line. Sets --top 5."),
    ] = None,
) -> None:
    """Run a compiled library over arrays, images or an LMDB of any size."""
    from layoutc.cli.summary import Summary
    from layoutc.data.classes import TopClasses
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
        named = by_name("--input", input or (), list(split.signature.inputs))
        files = {name: Path(path) for name, path in named.items()}
        if output and output.resolve() in [
            path.resolve() for path in (*files.values(), *libraries)
        ]:
            raise UsageError(
                f"the output would overwrite {output}, which is read. Name another file."
            )
        feed = InputFiles(
            split.signature,
            files,
            batch or split.batch_size(_USUAL_BATCH),
            prefetch_mb,
            **image_options(resize, filter, crop, mean, std, scale, channels),
        )
        if feed.one_by_one and len(split.shares) > 1:
            raise UsageError(
                "images of their own sizes run one at a time, which --devices cannot split. "
                "Name one device, or give them one size with --resize HxW or --crop."
            )
        tensors = feed.outputs
        best = None
        if top or labels:
            best = TopClasses(tensors, feed.rows, top or _USUAL_TOP, labels)
        save = (
            stack.enter_context(saving(output, tensors, feed.apart)) if output else lambda _: None
        )
        # While a bar is shown, it takes what is printed to stderr.
        progress = stack.enter_context(progress_bar("Running", is_shown=not best))
        summary, names = Summary(tensors), map(feed.name_of, range(feed.rows))
        for done, results in enumerate(_results(split, feed, save), 1):
            summary.add(results)
            progress("Running", done, len(feed))
            for line in best.lines(results) if best else ():
                typer.echo(f"{typer.format_filename(next(names))}\t{line}")
    if not best:
        print(summary)


def _results(
    split: "Split", feed: "InputFiles", save: Callable[["Arrays"], None]
) -> Iterator["Arrays"]:
    """Each batch's, once they are saved. Where a batch is one image, an error names its file."""
    if not feed.one_by_one:
        for results in split.map(feed):
            save(results)
            yield results
        return
    for row, inputs in enumerate(feed):
        try:
            (results,) = split.map([inputs])
            save(results)
        except UsageError as error:
            raise UsageError(f"{feed.name_of(row)}: {error}") from None
        yield results
