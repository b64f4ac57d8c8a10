"""The converter for Scan, which is a loop over slices."""

from collections.abc import Callable, Sequence
from typing import Any

from layoutc.building.network import Network
from layoutc.frontends.onnx.control.layer import ControlLayer, controls, tensor_of
from layoutc.frontends.onnx.control.repetition import Repetition, should_unroll
from layoutc.frontends.onnx.control.sequences import Held, element_at, moved
from layoutc.frontends.onnx.layer import axis_of
from layoutc.ir import Value, require
from layoutc.ir.sizes import highest
from layoutc.ops.elementwise import common_size

Body = Callable[[Sequence[Held]], Sequence[Held]]


@controls("Scan")
def scan(layer: ControlLayer) -> list[Held]:
    net, body, has_batch = layer.net, layer.subgraph("body"), layer.opset < 9
    require(not has_batch or layer.optional(0) is None, "sequence_lens is not supported")
    inputs = [layer.input(at) for at in range(has_batch, len(layer.inputs))]
    scanned = layer.attribute("num_scan_inputs")
    require(0 < scanned <= len(inputs), f"it cannot scan {scanned} of {len(inputs)} inputs")
    carried = len(inputs) - scanned
    stacked = len(body.proto.output) - carried
    require(stacked >= 0, "its body has too few outputs")

    def listed(name: str, count: int) -> Any:
        values = layer.attribute(name, [0] * count)
        require(len(values) == count, f"{name} must have {count} values")
        return values

    def unrolls(count: int) -> bool:
        return should_unroll(count, body, inputs)

    def one_scan(arguments: Sequence[Held]) -> list[Held]:
        directions = listed("directions" if has_batch else "scan_input_directions", scanned)
        sources = zip(arguments[carried:], listed("scan_input_axes", scanned), strict=True)
        tensors = [(tensor_of(x, "a scan input"), axis) for x, axis in sources]
        lines = [moved(net, x, axis_of(axis, x.type.rank), 0) for x, axis in tensors]
        last, stacks = _over(net, body.run, arguments[:carried], lines, directions, unrolls)
        ways = listed("scan_output_axes", stacked), listed("scan_output_directions", stacked)
        return [*last, *(_placed(net, *x) for x in zip(stacks, *ways, strict=True))]

    if has_batch:
        return [*_over(net, one_scan, [], inputs, [0] * len(inputs), unrolls)[1]]
    return one_scan(inputs)


def _over(
    net: Network,
    body: Body,
    state: Sequence[Held],
    lines: Sequence[Value],
    backwards: Sequence[int],
    unrolls: Callable[[int], bool],
) -> tuple[Sequence[Held], list[Value]]:
    """The last state and the stacks, of a body that takes the slices along the first axes."""
    with net.guarding():
        count = common_size({x.shape[0] for x in lines}, "its scan inputs differ in length")

    def slice_of(line: Value, at: int) -> Value:
        if not highest(count):  # only the shapes matter
            return net.input("", line.shape[1:], line.type.dtype)
        return element_at(net, line, at)

    def step(index: int, state: Sequence[Held]) -> tuple[Sequence[Held], Sequence[Value], int]:
        places = (count - 1 - index if is_backward else index for is_backward in backwards)
        results = body([*state, *map(slice_of, lines, places)])
        return results[: len(state)], [tensor_of(x, "an output") for x in results[len(state) :]], 1

    repetition = Repetition(net, step, count, state)
    if not highest(count):
        return state, repetition.empty_stacks()
    return repetition.results(unrolls(count))


def _placed(net: Network, stack: Value, axis: int, is_backward: int) -> Value:
    if is_backward:
        stack = net.flip(stack, 0)
    return moved(net, stack, 0, axis_of(axis, stack.type.rank))
