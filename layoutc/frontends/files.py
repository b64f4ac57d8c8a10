"""Reading a model's files and telling their formats apart, with errors that say what is wrong."""

import codecs
import os
import re
from enum import Enum, auto
from pathlib import Path

from layoutc.errors import ModelError

_HEAD_BYTES = 4096
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The tags of a Caffe net's name, V1 layers, inputs and V2 layers. ONNX starts with its version.
_CAFFE_FIRST_TAGS = (b"\x0a", b"\x12", b"\x1a", b"\xa2\x06")


class Format(Enum):
    """The kinds of file that hold a model or its weights."""

    ONNX = auto()
    PROTOTXT = auto()
    CAFFEMODEL = auto()
    HDF5 = auto()


def read_model_file(path: str | os.PathLike[str], limit: int = -1) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if not content:
        raise ModelError(f"{path} is empty. Export or download the model again.")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    return content


def format_of(path: str | os.PathLike[str]) -> Format:
    """Go by the content, but let a damaged file be reported as what its name promises."""
    head, suffix = read_model_file(path, _HEAD_BYTES), Path(path).suffix.lower()
    if head.startswith(_HDF5_SIGNATURE):
        return Format.HDF5
    if suffix == ".onnx":
        return Format.ONNX
    if suffix == ".caffemodel":
        return Format.CAFFEMODEL
    if as_text(head) is not None:
        return Format.PROTOTXT
    is_caffe = head.startswith(_CAFFE_FIRST_TAGS) or suffix == ".prototxt"
    return Format.CAFFEMODEL if is_caffe else Format.ONNX


def as_text(content: bytes) -> str | None:
    """None for a binary file. Comments come in any encoding, so odd bytes are let through."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig"
    if re.search(r"[\x00-\x08\x0e-\x19]", content[:_HEAD_BYTES].decode(encoding, "replace")):
        return None
    # Joining files leaves byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    return content.decode(encoding, "replace").replace("\ufeff", "").rstrip("\x1a")
