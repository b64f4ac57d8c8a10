"""Checkpoints: a zip file of `state.json` and .npy arrays. See docs/training.md."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from layoutc.atomic import replacing
from layoutc.errors import ModelError
from layoutc.ir import Array, Shape

VERSION = 1
_STATE = "state.json"
_ZIP_SIGNATURE = b"PK\x03\x04"


def write_checkpoint(
    path: Path, state: Mapping[str, Any], arrays: Iterable[tuple[str, Array]]
) -> None:
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # Members are named by number, since a layer's name may hold anything.
        names = []
        for at, (name, array) in enumerate(arrays):
            names.append(name)
            with archive.open(zipfile.ZipInfo(f"{at}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.array(array, order="C", copy=None))
        about = {"version": VERSION, **state, "arrays": names}
        archive.writestr(zipfile.ZipInfo(_STATE), json.dumps(about))


def is_checkpoint(path: Path) -> bool:
    """As opposed to Caffe's file of the same suffix. One that is cut short is still ours."""
    try:
        with path.open("rb") as file:
            return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    except OSError:
        return False


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint on disk, checked to be whole. `state` is its JSON."""

    path: Path
    state: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with _opened(path) as archive:
            state = json.loads(archive.read(_STATE))
            if state["version"] > VERSION:
                raise ModelError(f"{path} was written by a newer layoutc. Upgrade this one.")
            if archive.testzip():  # now, before any state is replaced
                raise zipfile.BadZipFile
        return cls(path, state)

    def arrays(self, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Array]]:
        places = {name: at for at, name in enumerate(self.state["arrays"])}
        with _opened(self.path) as archive:
            for name, shape in shapes.items():
                stored = None
                if name in places:
                    with archive.open(f"{places[name]}.npy") as member:
                        npy.read_magic(member)
                        stored, *_ = npy.read_array_header_1_0(member)
                if stored != shape:
                    raise ModelError(
                        f"{self.path} is of another net: it has no {name!r} of shape {shape}"
                    )
            for name in shapes:
                with archive.open(f"{places[name]}.npy") as member:
                    yield name, npy.read_array(member)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError):
        raise ModelError(
            f"{path} is not a layoutc checkpoint, or is damaged. Resume an earlier one."
        ) from None
