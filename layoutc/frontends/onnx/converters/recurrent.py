"""Converters for LSTM, GRU and RNN. The input's part of every gate is one product beforehand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from layoutc.frontends.onnx.activations import ACTIVATIONS, clamp
from layoutc.frontends.onnx.converters.indexing import reversed_within
from layoutc.frontends.onnx.layer import OnnxLayer, converts
from layoutc.ir import Arg, DType, Formula, Value, call, require
from layoutc.ops import Concat, Dimshuffle, MatMul, Recurrence, Reshape, Slice
from layoutc.ops.sizes import sizes_of

Activation = Callable[[Formula], Formula]

_ACTIVATIONS: dict[str, tuple[Callable[..., Formula], dict[str, float | str]]] = {
    **{name.lower(): entry for name, entry in ACTIVATIONS.items()},
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (
        lambda x, alpha, beta: alpha * call("tanh", x * beta),
        {"alpha": 1.0, "beta": 1.0},
    ),
}


@dataclass
class _Cell:
    """Collects the inputs of one direction's `Recurrence`, and hands out their arguments."""

    layer: OnnxLayer
    direction: int
    sequence: Value  # [steps, batch, features], in the order in which this direction reads it
    within: Value | None  # whether each step lies within each sample's length
    state_count: int
    operands: list[Value] = field(default_factory=list)

    @property
    def hidden(self) -> int:
        return self.layer.input(2).shape[-1]

    def part(self, position: int, first: int, count: int = 1) -> Value | None:
        """Some gates' share of a weight, a bias or the peepholes, as [count, hidden, ...]."""
        if (whole := self.layer.optional(position)) is None:
            return None
        net, rows = self.layer.net, range(first * self.hidden, (first + count) * self.hidden)
        share = net.slice(net.take(whole, 0, self.direction), 0, rows)
        return net.reshape(share, (count, self.hidden, *whole.shape[2:]))

    def matrices(self, position: int, first: int, count: int = 1) -> Value:
        return self.layer.net.transpose(
            self.part(position, first, count) or self.layer.input(position), (0, 2, 1)
        )

    def operand(self, value: Value) -> Formula:
        self.operands.append(self.layer.net.with_rank(value, 3))
        return Arg(self.state_count + len(self.operands) - 1)

    def projected(self, gate: int, *biases: int) -> Formula:
        net = self.layer.net
        total = net.add(MatMul(), self.sequence, self.matrices(1, gate))
        for bias in filter(None, (self.part(3, at) for at in biases)):
            total = net.map(Formula.__add__, total, bias)
        return self.operand(total)

    def products(self, count: int) -> list[Formula]:
        """To be asked for once all operands are known, since their arguments come first."""
        return [Arg(self.state_count + len(self.operands) + gate) for gate in range(count)]

    def freezer(self) -> Callable[[Formula, Formula], Formula]:
        """Chooses a state's new value or, past the end of its sequence, the old one."""
        if self.within is None:
            return lambda new, old: new
        return partial(call, "select", self.operand(self.within))

    def run(
        self,
        weights: dict[int, Value],
        stages: tuple[int, ...],
        formulas: Sequence[Formula],
    ) -> tuple[Value, ...]:
        """`weights` maps each stage's source to its matrices."""
        op = Recurrence(self.sequence.shape[0], tuple(weights), stages, tuple(formulas))
        first = [self._first_value(state) for state in range(self.state_count)]
        return self.layer.net.emit(op, *weights.values(), *first, *self.operands)

    def _first_value(self, state: int) -> Value:
        net, shape = self.layer.net, (1, self.sequence.shape[1], self.hidden)
        if (given := self.layer.optional(5 + state)) is None or (
            given.constant is None and _are_all(given, 0)
        ):
            return net.full(shape, 0, self.sequence.type.dtype)
        return net.reshape(
            net.take(given, self.layer.attribute("layout", 0), self.direction), shape
        )


def _rnn(cell: _Cell, f: Activation) -> Sequence[Value]:
    given, keep = cell.projected(0, 0, 1), cell.freezer()
    (product,) = cell.products(1)
    return cell.run({0: cell.matrices(2, 0)}, (0,), [keep(f(given + product), Arg(0))])


def _lstm(cell: _Cell, f: Activation, g: Activation, h: Activation) -> Sequence[Value]:
    hidden, memory, keep = Arg(0), Arg(1), cell.freezer()
    given = [cell.projected(gate, gate, 4 + gate) for gate in range(4)]
    peepholes = [cell.operand(x) for gate in range(3) if (x := cell.part(7, gate))]
    sums = list(map(Formula.__add__, given, cell.products(4)))

    def gate(at: int, seen: Formula) -> Formula:
        return f(sums[at] + peepholes[at] * seen if peepholes else sums[at])

    admit = gate(0, memory)
    forget = 1 - admit if cell.layer.attribute("input_forget", 0) else gate(2, memory)
    remembered = forget * memory + admit * g(sums[3])
    formulas = keep(gate(1, remembered) * h(remembered), hidden), keep(remembered, memory)
    return cell.run({0: cell.matrices(2, 0, 4)}, (0, 0), formulas)


def _gru(cell: _Cell, f: Activation, g: Activation) -> Sequence[Value]:
    hidden, keep = Arg(0), cell.freezer()
    update, reset = (cell.projected(gate, gate, 3 + gate) for gate in range(2))
    if cell.layer.attribute("linear_before_reset", 0):
        fresh, bias = cell.projected(2, 2), [cell.operand(x)] if (x := cell.part(3, 5)) else []
        products = cell.products(3)
        candidate = g(fresh + f(reset + products[1]) * sum(bias, products[2]))
        new = candidate + f(update + products[0]) * (hidden - candidate)
        return cell.run({0: cell.matrices(2, 0, 3)}, (0,), [keep(new, hidden)])
    # The reset comes before a product, so two more states carry a first stage's results.
    fresh, products = cell.projected(2, 2, 5), cell.products(2)
    candidate = g(fresh + products[0])
    new = candidate + Arg(1) * (hidden - candidate)
    formulas = keep(new, hidden), f(update + products[0]), f(reset + products[1]) * hidden
    weights = {0: cell.matrices(2, 0, 2), 2: cell.matrices(2, 2)}
    return cell.run(weights, (1, 0, 0), formulas)[:1]


# Each op's cell, and its default activations.
_CELLS: dict[str, tuple[Callable[..., Sequence[Value]], list[str]]] = {
    "GRU": (_gru, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": (_rnn, ["Tanh"]),
}


@converts(*_CELLS)
def recurrent(layer: OnnxLayer) -> list[Value]:
    net, batch_first = layer.net, layer.attribute("layout", 0)
    sequence = net.transpose(layer.input(), (1, 0, 2)) if batch_first else layer.input()
    direction = layer.choice("direction", "forward", "reverse", "bidirectional")
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    _, defaults = _CELLS[layer.proto.op_type]
    activations = _activations(layer, layer.attribute("activations", defaults * len(backward)))
    runs = [
        _direction(layer, sequence, at, is_backward, [next(activations) for _ in defaults])
        for at, is_backward in enumerate(backward)
    ]
    histories, *finals = zip(*runs, strict=True)
    steps, batch, hidden = histories[0].shape
    every = net.add(Concat(1), *(net.reshape(x, (steps, 1, batch, hidden)) for x in histories))
    last = [net.add(Concat(0), *parts) for parts in finals]
    if batch_first:
        return [net.transpose(every, (2, 0, 1, 3)), *(net.transpose(x, (1, 0, 2)) for x in last)]
    return [every, *last]


def _direction(
    layer: OnnxLayer, sequence: Value, at: int, is_backward: bool, activations: Sequence[Activation]
) -> list[Value]:
    """The hidden state at every step, and then each state's last value."""
    net, (steps, batch, _) = layer.net, sequence.shape
    lengths = layer.optional(4)
    if lengths is not None and _are_all(lengths, steps):
        lengths = None
    lengths = lengths and net.reshape(net.cast(lengths, DType.i64), (1, batch, 1))

    def ordered(value: Value) -> Value:
        if is_backward and lengths:
            return reversed_within(net, value, lengths, 0)
        return net.flip(value, 0) if is_backward else value

    op_type = layer.proto.op_type
    states = {"RNN": 1, "LSTM": 2, "GRU": 1 if layer.attribute("linear_before_reset", 0) else 3}
    within = lengths and net.map(partial(call, "less"), net.positions(sequence, 0), lengths)
    cell = _Cell(layer, at, ordered(sequence), within, states[op_type])
    histories = _CELLS[op_type][0](cell, *activations)
    every = net.narrow(histories[0], 0, 1, steps)
    if within:
        every = net.map(lambda x, inside: call("select", inside, x, 0), every, within)
    return [ordered(every), *(net.narrow(x, 0, steps, 1) for x in histories)]


def _are_all(value: Value, number: int) -> bool:
    """For a batch of run-time size, exporters broadcast a constant."""
    while isinstance(value.node.op, Dimshuffle | Reshape | Slice):
        (value,) = value.node.inputs
    known = sizes_of(value) if value.constant is None else value.constant.ravel().tolist()
    return known is not None and set(known) <= {number}


def _activations(layer: OnnxLayer, names: Sequence[str]) -> Iterator[Activation]:
    """Alphas and betas go, in order, to the activations that take them."""
    given = {name: iter(layer.attribute(f"activation_{name}", ())) for name in ("alpha", "beta")}
    limit = layer.attribute("clip", None)

    def activate(formula: Activation, x: Formula) -> Formula:
        return formula(x if limit is None else clamp(x, -limit, limit))

    for name in names:
        require(name.lower() in _ACTIVATIONS, f"there is no activation {name!r}")
        formula, defaults = _ACTIVATIONS[name.lower()]
        keywords = {key: next(given.get(key, iter(())), value) for key, value in defaults.items()}
        yield partial(activate, partial(formula, **keywords))
    require(False, "it has too few activations")
