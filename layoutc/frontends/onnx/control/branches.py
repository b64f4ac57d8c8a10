"""The converter for If."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from layoutc.building.control.bodies import OpenBody, flag_of
from layoutc.building.control.branches import branch, can_join
from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.layer import ControlLayer, controls, refuse_unless_known
from layoutc.frontends.onnx.control.sequences import Held, described, flattened, outline, refilled
from layoutc.frontends.onnx.layer import DependsOnData
from layoutc.frontends.onnx.ordering import label
from layoutc.frontends.onnx.refusals import Unsupported
from layoutc.ir.sizes import is_fixed, usual
from layoutc.ops.sizes import sizes_of

_BRANCHES = ("else_branch", "then_branch")  # by the condition


@dataclass(frozen=True)
class _Branch:
    """A branch that has been read, and its results with their sequences."""

    body: OpenBody
    results: Sequence[Held]

    def __str__(self) -> str:
        return ", ".join(map(described, self.results))

    def fits(self, other: "_Branch") -> bool:
        is_alike = list(map(outline, self.results)) == list(map(outline, other.results))
        return is_alike and can_join(self.body.results, other.body.results)


@controls("If")
def if_(layer: ControlLayer) -> list[Held]:
    condition = flag_of(layer.net, layer.input(), "condition")
    if is_fixed(condition):
        return layer.subgraph(_BRANCHES[condition]).run([])
    otherwise, then = both = [_read(layer, name) for name in _BRANCHES]
    if isinstance(then, _Branch) and isinstance(otherwise, _Branch):
        if then.fits(otherwise):
            return refilled(then.results, branch(layer.net, condition, then.body, otherwise.body))
        problem = f"one branch gives {then} and the other {otherwise}, which no one type describes"
        if sizes_of(layer.input()) is None:
            refuse_unless_known(problem, "condition", [layer.input()])
        return _only(layer, condition, usual(condition), problem)

    likely = usual(condition) if sizes_of(layer.input()) else None
    errors = {at: x for at, x in enumerate(both) if isinstance(x, ModelError)}
    refused, error = (likely, errors[likely]) if likely in errors else errors.popitem()
    is_curable = isinstance(error, DependsOnData | Unsupported)
    if all(isinstance(x, ModelError) for x in both) or (is_curable and likely != 1 - refused):
        raise error
    problem = f"its {_BRANCHES[refused]} cannot be compiled ({error})"
    if likely != 1 - refused:
        message = f"If node {label(layer.proto)!r}: {problem}, so a run that takes it will fail"
        warnings.warn(message, stacklevel=2)
    return _only(layer, condition, 1 - refused, problem)


def _read(layer: ControlLayer, name: str) -> _Branch | ModelError:
    try:
        subgraph = layer.subgraph(name)
        with layer.net.nested() as nodes:
            results = subgraph.run([])
    except ModelError as error:
        return error
    return _Branch(OpenBody(nodes, flattened(results)), results)


def _only(layer: ControlLayer, condition: int, taken: int, problem: str) -> list[Held]:
    """One branch, under a guard. PyTorch exports `squeeze` as branches of different ranks."""
    why = f"If node {label(layer.proto)!r} must take its {_BRANCHES[taken]}, as {problem}"
    layer.net.expect(condition, "==", taken, why)
    return layer.subgraph(_BRANCHES[taken]).run([])
