"""Writing a file so that it is never seen half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layoutc.errors import BuildError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path in a new folder, whose file takes the place of `path` if the block ends well."""
    try:
        with tempfile.TemporaryDirectory(prefix=".layoutc-", dir=path.parent) as folder:
            yield (draft := Path(folder, "draft"))
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
