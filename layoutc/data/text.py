"""Reading the text files that come with a data set."""

from collections.abc import Iterator
from pathlib import Path

from layoutc.errors import DataError, UsageError


def each_line(path: Path) -> Iterator[str]:
    """For a file that may be larger than the memory."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8. Save the file as UTF-8.") from None


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each after its number."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{number}: this is not UTF-8. Save the file as UTF-8.") from None
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
