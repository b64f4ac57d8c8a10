"""Reading a model's files, with errors that say what is wrong with them."""

import os
from pathlib import Path

from layoutc.errors import ModelError


def read_model_file(path: str | os.PathLike[str]) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if not content:
        raise ModelError(f"{path} is empty. Export or download the model again.")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    return content
