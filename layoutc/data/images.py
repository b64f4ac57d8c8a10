"""Image files, and finding them in a folder."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from layoutc.data.decoding import Decoder
from layoutc.data.source import Record, Records, blaming
from layoutc.errors import DataError

ImageFile = tuple[Path, int | None]  # with its label
SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
    ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip


class Images(Records):
    """A data set with one file for each image."""

    def __init__(self, files: Sequence[ImageFile], decoder: Decoder) -> None:
        self._files, self._decoder = files, decoder

    def __len__(self) -> int:
        return len(self._files)

    def name_of(self, index: int) -> str:
        return str(self._files[index][0])

    def records(self, indices: Iterable[int]) -> list[Record]:
        return [
            Record(str(path), partial(self._decoder, path), label, is_compressed=True)
            for path, label in map(self._files.__getitem__, indices)
        ]


def in_folder(folder: Path) -> list[ImageFile]:
    """In order of name. If all lie in subfolders, those are the classes, numbered by name."""

    def images(entry: Path, above: frozenset[Path]) -> list[Path]:
        if not entry.is_dir():
            return [entry] * (entry.suffix.lower() in SUFFIXES)
        if (real := entry.resolve()) in above:
            raise DataError(f"{entry} links to a folder that holds it")
        return [file for inner in _visible(entry) for file in images(inner, above | {real})]

    if not (files := images(folder, frozenset())):
        raise DataError(f"{folder} holds no images, and no LMDB's data.mdb")
    if any(file.parent == folder for file in files):
        return [(file, None) for file in files]
    # An empty one counts, so that a training set and its test set number their classes alike.
    classes = {x.name: label for label, x in enumerate(filter(Path.is_dir, _visible(folder)))}
    return [(file, classes[file.relative_to(folder).parts[0]]) for file in files]


def _visible(folder: Path) -> list[Path]:
    with blaming(str(folder)):
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
