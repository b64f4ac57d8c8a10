"""The converter for Loop."""

from collections.abc import Sequence

from layoutc.building.control.bodies import count_of, flag_of
from layoutc.building.control.loops import ENDLESS, EndlessGrowth, trips_if
from layoutc.errors import ModelError
from layoutc.frontends.onnx.control.layer import (
    ControlLayer,
    controls,
    refuse_unless_known,
    tensor_of,
)
from layoutc.frontends.onnx.control.repetition import Repetition, should_unroll
from layoutc.frontends.onnx.control.sequences import Held
from layoutc.frontends.onnx.layer import DependsOnData, inputs_behind
from layoutc.frontends.onnx.ordering import label
from layoutc.frontends.onnx.refusals import Unsupported
from layoutc.ir import Value, require
from layoutc.ir.sizes import minimum


@controls("Loop")
def loop(layer: ControlLayer) -> list[Held]:
    """As in onnxruntime, the body's condition ends the loop even if the node is given none."""
    net, body, state = layer.net, layer.subgraph("body"), layer.held[2:]
    require(len(body.proto.output) > len(state), "its body has too few outputs")
    limit, condition = layer.optional(0), layer.optional(1)
    count = count_of(net, limit, "count", ENDLESS) if limit else ENDLESS
    name = label(layer.proto)
    if (most := layer.most_trips.get(name)) is not None:
        count = minimum(count, most + 1)  # the one more fails the run
    if condition:
        count = trips_if(flag_of(net, condition, "enters"), count)

    def step(index: int, state: Sequence[Held]) -> tuple[Sequence[Held], Sequence[Value], int]:
        if most is not None:
            net.expect(index + 1, "<=", most, f"it makes more trips than its bound of {most}")
        true = net.reshape(net.constant(True), (1,) * condition.type.rank if condition else ())
        proceed, *results = body.run([net.sizes([index], ()), true, *state])
        scanned = [tensor_of(x, "a scan output") for x in results[len(state) :]]
        flag = flag_of(net, tensor_of(proceed, "the condition"), "proceed")
        return results[: len(state)], scanned, flag

    repetition = Repetition(net, step, count, state)
    try:
        last, stacks = repetition.results(should_unroll(count, body, state))
    except (DependsOnData, Unsupported):
        raise
    except EndlessGrowth as error:
        inputs = inputs_behind(*filter(None, [limit]))
        advice = f"Give --bound {name}=0..N, for the most trips that it makes"
        raise DependsOnData(f"{error}. {advice}", inputs) from None
    except ModelError as error:
        refuse_unless_known(str(error), "number of trips", [limit, condition])
    if len(last) + len(stacks) + 1 < len(body.proto.output):
        stacks = repetition.empty_stacks()
    return [*last, *stacks]
