"""Reading the .solverstate that Caffe writes, as protobuf or as HDF5."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError

from layoutc.errors import ModelError
from layoutc.frontends.caffe.schema import SolverStateProto
from layoutc.frontends.caffe.weight_files import array_of
from layoutc.frontends.files import Format, format_of, read_model_file
from layoutc.ir import Array, Shape
from layoutc.optional import needing


@dataclass(frozen=True)
class SolverState:
    """Caffe's account of a run. `history` has no names: it follows the order of the net's blobs."""

    path: Path
    iteration: int
    rate_steps: int  # how often a step or multistep policy has lowered the rate
    learned_net: str
    history: Sequence[Array]

    @classmethod
    def read(cls, path: Path) -> "SolverState":
        state = _from_hdf5(path) if format_of(path) is Format.HDF5 else _from_binary(path)
        if not state or state.iteration < 0 or not state.learned_net:
            raise ModelError(
                f"{path} is not a .solverstate, or is damaged. "
                "To start from a .caffemodel, give it as --weights."
            )
        return state

    def weights_file(self) -> Path:
        """The one beside the state comes first: the stored path may lead to a later run's."""
        beside = self.path.with_name(PureWindowsPath(self.learned_net).name)  # either slash
        for path in (beside, Path(self.learned_net)):
            if path.is_file():
                return path
        raise ModelError(
            f"{self.path} goes with the weights {self.learned_net}, which are not there. "
            "Put them beside it."
        )

    def shaped_history(self, shapes: Sequence[Shape], solver_type: str) -> list[Array]:
        if len(self.history) != len(shapes):
            raise ModelError(
                f"{self.path} is of another net or solver type: it has {len(self.history)} blobs "
                f"of history, and {solver_type} keeps {len(shapes)} for this net"
            )
        for at, (array, shape) in enumerate(zip(self.history, shapes, strict=True)):
            # Old files give every blob four axes.
            if array.size != math.prod(shape) or array.shape[array.ndim - len(shape) :] != shape:
                raise ModelError(
                    f"{self.path} is of another net: blob {at} of its history has shape "
                    f"{array.shape}, and not {shape}"
                )
        return [array.reshape(shape) for array, shape in zip(self.history, shapes, strict=True)]


def _from_binary(path: Path) -> SolverState | None:
    try:
        state = SolverStateProto.FromString(read_model_file(path))
    except DecodeError:
        return None
    if not state.HasField("iter"):
        return None
    history = [array_of(blob, f"{path}: a blob of the history") for blob in state.history]
    learned_net = state.learned_net.decode(errors="surrogateescape")
    return SolverState(path, state.iter, state.current_step, learned_net, history)


def _from_hdf5(path: Path) -> SolverState | None:
    h5py = needing("h5py", f"{path} is an HDF5 file, which")
    try:
        with h5py.File(path, "r") as file:
            iteration, rate_steps = (int(file[x][()].item()) for x in ("iter", "current_step"))
            learned_net = file["learned_net"].asstr(errors="surrogateescape")[()]
            group = file["history"]
            history = [np.asarray(group[str(at)][()], np.float32) for at in range(len(group))]
    except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError):
        return None
    return SolverState(path, iteration, rate_steps, learned_net, history)
