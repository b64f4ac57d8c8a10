"""A builder with the conveniences that every frontend needs."""

from collections.abc import Callable, Sequence

from layoutc.ir import Arg, Builder, Formula, Node, Op, Value, call, evaluate_constant, require
from layoutc.ops import Dimshuffle, Elementwise, Moments, Reshape


class Network(Builder):
    """Ops on constants are computed at once, so that shape arithmetic yields numbers."""

    def emit(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        node = Node(op, inputs, op.infer([value.type for value in inputs]), self.sources)
        if constants := evaluate_constant(node):
            return tuple(self.node(constant, ()).output for constant in constants)
        return self.append(node).outputs

    def add(self, op: Op, *inputs: Value) -> Value:
        (result,) = self.emit(op, *inputs)
        return result

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return value if value.shape == tuple(shape) else self.add(Reshape(tuple(shape)), value)

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        return self.add(Dimshuffle(tuple(perm)), value)

    def with_rank(self, value: Value, rank: int) -> Value:
        """Put axes of size 1 in front, as NumPy does to broadcast."""
        return self.reshape(value, (1,) * (rank - value.type.rank) + value.shape)

    def per_channel(self, vector: Value, like: Value) -> Value:
        """Shape a vector to broadcast along axis 1 of another tensor."""
        channels = like.shape[1]
        require(vector.type.size == channels, f"{vector.type} does not fit {channels} channels")
        return self.reshape(vector, (1, channels) + (1,) * (like.type.rank - 2))

    def map(self, function: Callable[..., Formula], *values: Value) -> Value:
        """Apply a scalar function to the elements of tensors, with NumPy's broadcasting."""
        rank = max(value.type.rank for value in values)
        formula = function(*(Arg(index) for index in range(len(values))))
        return self.add(Elementwise(formula), *(self.with_rank(value, rank) for value in values))

    def batch_statistics(self, data: Value) -> tuple[Value, ...]:
        """The mean and biased variance of each channel."""
        return self.emit(Moments((0, *range(2, data.type.rank))), data)

    def batchnorm(
        self, data: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
    ) -> Value:
        scale, bias, mean, variance = (
            self.per_channel(vector, data) for vector in (scale, bias, mean, variance)
        )
        factor = self.map(lambda s, v: s / call("sqrt", v + epsilon), scale, variance)
        return self.map(lambda x, m, f, b: (x - m) * f + b, data, mean, factor, bias)
