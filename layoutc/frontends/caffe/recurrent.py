"""Converters for LSTM and RNN, whose bottoms have time on their first axis and then the batch."""

import math
import operator
from collections.abc import Callable, Sequence

from layoutc.frontends.caffe.layer import CaffeLayer, converts
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import Arg, Formula, Value, call, require
from layoutc.ir.formula import sigmoid
from layoutc.ops import MatMul, Recurrence

# From the states, whether the sequence continues, and the gates' sums, to the new states.
CellFormulas = Callable[[Sequence[Formula], Formula, Sequence[Formula]], tuple[Formula, ...]]


@converts("LSTM")
def lstm(layer: CaffeLayer) -> list[Value]:
    def cell(
        states: Sequence[Formula], continues: Formula, sums: Sequence[Formula]
    ) -> tuple[Formula, ...]:
        admit, forget, reveal = map(sigmoid, sums[:3])
        memory = continues * forget * states[1] + admit * call("tanh", sums[3])
        return reveal * call("tanh", memory), memory

    hidden, last, _ = _recurrence(layer, cell, gates=4, states=2)
    return [hidden, *last]


@converts("RNN")
def rnn(layer: CaffeLayer) -> list[Value]:
    def cell(_: Sequence[Formula], __: Formula, sums: Sequence[Formula]) -> tuple[Formula, ...]:
        return (call("tanh", sums[0]),)

    net, units = layer.net, _units(layer)
    output_blobs = Blob.filters((units, units), units), Blob.offsets((units,))
    hidden, last, (matrix, bias) = _recurrence(layer, cell, 1, 1, output_blobs)
    product = net.add(MatMul(), hidden, net.with_rank(net.transpose(matrix, (1, 0)), 3))
    return [net.map(lambda x, b: call("tanh", x + b), product, bias), *last]


def _units(layer: CaffeLayer) -> int:
    require(units := int(layer.proto.recurrent_param.num_output), "it needs a num_output")
    return units


def _recurrence(
    layer: CaffeLayer, cell: CellFormulas, gates: int, states: int, others: Sequence[Blob] = ()
) -> tuple[Value, list[Value], list[Value]]:
    """The hidden state at every step, the last states if they are tops, and the `others` blobs."""
    net, units, is_exposed = layer.net, _units(layer), layer.proto.recurrent_param.expose_hidden
    exposed = states if is_exposed else 0
    bottoms = layer.take(2 + exposed, 3 + exposed)
    (sequence, markers, *static), first = bottoms[: len(bottoms) - exposed], bottoms[-states:]
    require(sequence.type.rank >= 2, "its first bottom needs an axis of time, and then the batch")
    steps, batch, *features = sequence.shape
    layer.expect_shape(
        markers.shape, (steps, batch), f"its second bottom must have shape {(steps, batch)}"
    )
    rows = [net.reshape(sequence, (steps, batch, math.prod(features)))]
    for own in static:
        layer.expect_shape(own.shape[:1], (batch,), f"its static bottom needs a batch of {batch}")
        rows.append(net.reshape(own, (1, batch, math.prod(own.shape[1:]))))

    def filters(inputs: int) -> Blob:
        return Blob.filters((gates * units, inputs), gates * units)

    own_blobs = [*(filters(x.shape[2]) for x in rows), filters(units)]
    own_blobs.insert(1, Blob.offsets((gates * units,)))
    blobs = layer.weights(*own_blobs, *others)
    of_sequence, given, *of_static, of_hidden = blobs[: len(own_blobs)]
    for own, matrix in zip(rows, (of_sequence, *of_static), strict=True):
        product = net.add(MatMul(), own, net.with_rank(net.transpose(matrix, (1, 0)), 3))
        given = net.map(operator.add, product, given)

    shape = 1, batch, units
    if not is_exposed:
        first = layer.first_states(states, shape)
    for state in first:
        layer.expect_shape(state.shape, shape, f"its first states must have shape {shape}")

    continues = Arg(states)
    sums = [
        Arg(states + 1 + gate) + continues * Arg(states + 1 + gates + gate) for gate in range(gates)
    ]
    formulas = cell(list(map(Arg, range(states))), continues, sums)
    histories = net.emit(
        Recurrence(steps, (0,), (0,) * states, formulas),
        net.transpose(net.reshape(of_hidden, (gates, units, units)), (0, 2, 1)),
        *first,
        net.reshape(markers, (steps, batch, 1)),
        *(net.narrow(given, 2, gate * units, units) for gate in range(gates)),
    )
    last = [net.narrow(history, 0, steps, 1) for history in histories]
    if not is_exposed:
        layer.keep_states(last)
    return net.narrow(histories[0], 0, 1, steps), last[:exposed], blobs[len(own_blobs) :]
