"""Going on from the snapshots that Caffe wrote, and leaving them as they are."""

import itertools
import warnings
from pathlib import Path

from layoutc.building.trainable import WEIGHTS
from layoutc.errors import ModelError
from layoutc.frontends.caffe.training.blobs import Blobs
from layoutc.frontends.caffe.training.snapshots import is_written_by_layoutc
from layoutc.frontends.caffe.training.solver_state import SolverState
from layoutc.ir import Array
from layoutc.protos import Proto
from layoutc.train.checkpoints import is_checkpoint
from layoutc.train.rules import MOMENTUM, UpdateRule
from layoutc.train.storage import slot_of


def named_history(state: SolverState, blobs: Blobs, rule: UpdateRule) -> dict[str, Array]:
    """Caffe stores one slot for every blob, learned or not, and then the next slot."""
    if missing := blobs.layers_without_weights():
        raise ModelError(
            f"{state.path} is of another net: {state.weights_file()} has no layer {missing[0]!r}"
        )
    shapes = blobs.in_caffes_order()
    places = list(itertools.product(rule.slots, shapes))
    arrays = state.shaped_history([shapes[name] for _, name in places], rule.type)
    for (slot, _), array in zip(places, arrays, strict=True):
        # The file does not say its solver's type, but only a momentum can be negative.
        if slot != MOMENTUM and (array < 0).any():
            raise ModelError(
                f"{state.path} is of another solver type: {rule.type} keeps sums of squares, "
                "and its history is negative in places"
            )
    return {
        slot_of(slot, WEIGHTS + x): array for (slot, x), array in zip(places, arrays, strict=True)
    }


def warn_of_other_schedule(state: SolverState, solver: Proto) -> None:
    passed = sum(step < state.iteration for step in solver.stepvalue)
    if solver.lr_policy == "multistep" and passed != state.rate_steps:
        warnings.warn(
            f"Caffe had lowered the learning rate {state.rate_steps} time(s) by iteration "
            f"{state.iteration}, and the solver's stepvalues say {passed}. The solver is followed.",
            stacklevel=2,
        )


def free_stem(stem: str, weights_suffix: str) -> str:
    """The name for a snapshot: `stem`, unless that would replace a file of Caffe's."""
    state, weights = Path(f"{stem}.solverstate"), Path(stem + weights_suffix)
    is_hdf5_pair = weights.suffix == ".h5" and Path(f"{state}.h5").exists()
    if state.exists():
        is_taken = is_hdf5_pair or not is_checkpoint(state)
    else:
        is_taken = weights.exists() and not is_written_by_layoutc(weights)
    if not is_taken:
        return stem
    warnings.warn(f"{stem} is a snapshot of Caffe's, so this one is {stem}_layoutc", stacklevel=2)
    return f"{stem}_layoutc"
