"""The options that say how to prepare images, for running and for calibrating."""

from typing import Annotated, Any, Literal

import typer

from layoutc.cli.options import sizes_of

Resize = Annotated[
    str | None,
    typer.Option(metavar="256|256x320", help="Resize images: the shorter side, or both."),
]
ResizeFilter = Annotated[
    Literal["pillow", "opencv"] | None,
    typer.Option(help="Resize as Pillow does, by default, or as OpenCV and Caffe do."),
]
Crop = Annotated[int | None, typer.Option(min=1, help="Keep the central square.")]
ImageMean = Annotated[
    str | None, typer.Option(metavar="104,117,123|FILE", help="Subtract this from each image.")
]
ImageStd = Annotated[
    str | None, typer.Option(metavar="58,57,56", help="Then divide each channel by this.")
]
ImageScale = Annotated[float | None, typer.Option(help="Then multiply by this.")]
ImageChannels = Annotated[
    Literal["rgb", "bgr", "gray"] | None, typer.Option(help="RGB for files, BGR for LMDB.")
]


def image_options(
    resize: Resize,
    filter: ResizeFilter,
    crop: Crop,
    mean: ImageMean,
    std: ImageStd,
    scale: ImageScale,
    channels: ImageChannels,
) -> dict[str, Any]:
    """As `batches` takes them. Those that were not given are None."""
    return {
        "resize": _size(resize) if resize else None,
        "filter": filter,
        "crop": crop,
        "mean": _numbers_or_text(mean) if mean else None,
        "std": _numbers_or_text(std) if std else None,
        "scale": scale,
        "channels": channels,
    }


def _size(text: str) -> int | tuple[int, ...]:
    sizes = sizes_of("--resize", text, "256 or 256x320")
    return sizes[0] if len(sizes) == 1 else sizes


def _numbers_or_text(text: str) -> list[float] | str:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        return text
