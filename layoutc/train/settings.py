"""A solver's settings: checking them, and the learning rate that they give."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from layoutc.errors import ModelError, UsageError
from layoutc.frontends.caffe.schema import SolverProto
from layoutc.protos import Proto, enum_name
from layoutc.train.rules import SLOTS, UpdateRule

_KEYWORDS = (
    "type", "base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "max_iter",
    "momentum", "momentum2", "rms_decay", "delta", "weight_decay", "regularization_type",
    "clip_gradients", "iter_size", "random_seed",
)  # fmt: skip


def _logistic(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


_POLICIES: dict[str, Callable[[Proto, int], float]] = {
    "fixed": lambda solver, at: 1,
    "step": lambda solver, at: solver.gamma ** (at // solver.stepsize),
    "multistep": lambda solver, at: solver.gamma ** sum(at >= x for x in solver.stepvalue),
    "exp": lambda solver, at: solver.gamma**at,
    "inv": lambda solver, at: (1 + solver.gamma * at) ** -solver.power,
    "poly": lambda solver, at: max(1 - at / solver.max_iter, 0) ** solver.power,
    "sigmoid": lambda solver, at: _logistic(solver.gamma * (at - solver.stepsize)),
}


def solver_with(keywords: Mapping[str, Any]) -> Proto:
    """From those of a `Trainer`."""
    if unknown := keywords.keys() - set(_KEYWORDS):
        raise UsageError(f"there is no setting {min(unknown)}. They are {', '.join(_KEYWORDS)}.")
    try:
        return SolverProto(**{"lr_policy": "fixed", **keywords})
    except (TypeError, ValueError) as error:
        raise UsageError(f"a setting has the wrong type: {error}") from None


def learning_rate(solver: Proto, iteration: int) -> float:
    try:
        return float(solver.base_lr * _POLICIES[solver.lr_policy](solver, iteration))
    except OverflowError:
        return math.inf


def rule_of(solver: Proto, where: str) -> UpdateRule:
    """Checks every setting on the way."""
    kind = solver.type
    if solver.HasField("solver_type"):
        kind = next(x for x in SLOTS if x.upper() == enum_name(solver, "solver_type"))
    policy, counts = (
        solver.lr_policy,
        ("max_iter", "display", "snapshot", "test_interval", "stepsize"),
    )
    for is_right, problem in (
        (
            not (solver.HasField("type") and solver.HasField("solver_type")),
            "give type or solver_type, not both",
        ),
        (kind in SLOTS, f"type must be one of {', '.join(SLOTS)}, not {kind!r}"),
        (policy in _POLICIES, f"lr_policy must be one of {', '.join(_POLICIES)}, not {policy!r}"),
        (
            solver.HasField("base_lr") and solver.base_lr >= 0,
            "base_lr must be given, and not negative",
        ),
        (policy != "step" or solver.stepsize, "the step policy needs a stepsize"),
        (policy != "poly" or solver.max_iter, "the poly policy needs a max_iter"),
        (
            policy not in ("step", "multistep", "exp") or solver.gamma > 0,
            f"the {policy} policy needs a positive gamma",
        ),
        (policy != "inv" or solver.gamma >= 0, "the inv policy's gamma cannot be negative"),
        (solver.regularization_type in ("L1", "L2"), "regularization_type must be L1 or L2"),
        (kind not in ("AdaGrad", "RMSProp") or not solver.momentum, f"{kind} takes no momentum"),
        (
            all(0 <= x < 1 for x in (solver.momentum, solver.momentum2, solver.rms_decay)),
            "momentum, momentum2 and rms_decay must be at least 0 and below 1",
        ),
        (
            min(solver.iter_size, solver.average_loss, *solver.test_iter) >= 1,
            "iter_size, average_loss and test_iter must be at least 1",
        ),
        (all(getattr(solver, x) >= 0 for x in counts), f"{', '.join(counts)} cannot be negative"),
    ):
        if not is_right:
            raise ModelError(f"{where}: {problem}")
    return UpdateRule(
        **{x.name: getattr(solver, x.name) for x in fields(UpdateRule)} | {"type": kind}
    )
