"""From an image file to its pixels, at the size that is asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from layoutc.data import opencv
from layoutc.data.transform import Array
from layoutc.optional import needing

Channels = Literal["rgb", "bgr", "gray"]
Filter = Literal["pillow", "opencv"]
Size = int | tuple[int, int]  # the shorter side, or the height and the width


@dataclass(frozen=True)
class Decoder:
    """How images are decoded and resized. Without `channels`, one stays gray or is BGR.

    The filter "opencv" gives the pixels that Caffe sees, in making gray as well as in resizing.
    """

    channels: Channels | None = None
    resize: Size | None = None
    filter: Filter = "pillow"

    def __call__(self, file: Path | BinaryIO) -> Array:
        """By channel, row and column, from 0 to 255. Raises ValueError if the file is bad."""
        image, is_png = self._loaded(file)
        channels = self.channels or ("gray" if image.mode in ("1", "L", "LA") else "bgr")
        if channels == "gray" and self.filter == "opencv" and is_png:
            gray = opencv.gray_of_png(np.asarray(image.convert("RGB")), image.info)
            image = _pillow().fromarray(gray)
        pixels = self._resized(image.convert("L" if channels == "gray" else "RGB"))
        planes = pixels.transpose(2, 0, 1)
        return planes[::-1] if channels == "bgr" else planes

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """Where the shorter side is given, the longer rounds down, as in torchvision."""
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        shorter = min(height, width)
        return self.resize * height // shorter, self.resize * width // shorter

    def _loaded(self, file: Path | BinaryIO) -> tuple[Any, bool]:
        """The image in 8 bits, and whether it was a PNG."""
        images, is_opencv = _pillow(), self.filter == "opencv"
        try:
            with images.open(file) as image:
                if is_opencv and self.channels == "gray":
                    image.draft("L", None)  # a JPEG's own luma, and not that of its colours
                image.load()
                if self.channels or not is_opencv:  # OpenCV turns only images that it converts
                    _pillow("ImageOps").exif_transpose(image, in_place=True)
        except images.UnidentifiedImageError:
            raise ValueError("it is not an image") from None
        except (images.DecompressionBombError, SyntaxError) as error:
            raise ValueError(str(error)) from None
        is_png = image.format == "PNG"
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise ValueError("its pixels are signed or have 32 bits, so their range is not known")
        if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
            image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image, is_png

    def _resized(self, image: Any) -> Array:
        """By row, column and channel."""
        height, width = self.size_for(image.height, image.width)
        if (width, height) == image.size:
            return np.atleast_3d(image)
        if self.filter == "opencv":
            return opencv.resize_bilinear(np.atleast_3d(image), height, width)
        return np.atleast_3d(image.resize((width, height), _pillow().Resampling.BILINEAR))


def _pillow(module: str = "Image") -> Any:
    return needing(f"PIL.{module}", "Decoding images")
