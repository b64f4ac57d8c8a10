"""Seeded random ONNX models whose inputs have ranges, and which use their sizes as numbers."""

import copy
import random

import numpy as np
import onnx
from onnx import helper

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from tests.networks.small import filters
from tests.support import normal
from tests.trust.random_graphs import CHANNELS, MAX_ELEMENTS, RandomGraph

MOST_K = 4
FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
PLACINGS = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
ROUNDINGS = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
# Where they meet an empty image or no channels, runtimes differ.
NEED_PIXELS = "conv", "pool", "resize", "lrn", "norm", "softmax", "reduction", "matmul", "lstm"


def ints(*numbers):
    return np.array(numbers, np.int64)


class SymbolicGraph(RandomGraph):
    """A step is kept if onnxruntime runs it on all `feeds`: the ends of the ranges and two between.

    Each `add_` method is given the least sizes that its image has in those runs. Beside the image
    `x`, the model takes an integer `k`, for sizes that depend on data.
    """

    def __init__(self, seed):
        self.rng, self.net, self.weights = random.Random(seed), OnnxWriter(opset=18), {}
        rng, channels = self.rng, self.rng.choice(CHANNELS[:10])
        lows = (0, 1, 1) if rng.random() < 0.25 else (1, 1, 2, 5)
        batch = rng.choice([(1, 1), (rng.choice(lows[:2]), 3)])
        sides = [(low := rng.choice(lows), low + rng.randint(2, 15)) for _ in range(2)]
        self.ranges = [batch, (channels, channels), *sides]
        named = zip("nchw", self.ranges, strict=True)
        self.net.input("x", [low if low == high else name for name, (low, high) in named])
        self.net.input("k", [1], np.int64)
        between = ([rng.randint(*ends) for ends in self.ranges] for _ in range(2))
        self.feeds = [
            {"x": normal(*shape), "k": ints(rng.randint(0, MOST_K))}
            for shape in (*zip(*self.ranges, strict=True), *between)
        ]
        self.runs = {"x": np.array([feed["x"].shape for feed in self.feeds])}

    def read(self, model):
        return layoutc.read(model, shapes={"x": self.ranges}, bounds={"k": (0, MOST_K)})

    def model(self):
        kinds = [name for name in dir(self) if name.startswith("add_")]
        kinds += ["add_conv"] * 5 + ["add_binary", "add_size_as_number"] * 2
        wanted = self.rng.randint(3, 6)
        while len(self.runs) < wanted:
            x = self.rng.choice([*self.runs, *list(self.runs)[-1:] * 6])
            self.attempt(self.rng.choice(kinds), x)
        *inner, last = list(self.runs)[1:]
        returned = [*(x for x in inner if self.rng.random() < 0.3), last]
        return self.net.model({f"y{at}": x for at, x in enumerate(returned)})

    def attempt(self, kind, x):
        least, before = self.runs[x].min(0).tolist(), copy.deepcopy(vars(self.net))
        is_image = all(least[1:]) and not np.ptp(self.runs[x][:, 1])
        if not is_image and any(word in kind for word in NEED_PIXELS):
            return
        weights = dict(self.weights)
        y = getattr(self, kind)(x, *least)
        if y and (shapes := self.shapes_of(y)):
            self.runs[y] = np.array(shapes)
        else:
            vars(self.net).update(before)
            self.weights = weights

    def shapes_of(self, y):
        try:
            peer = OnnxRuntime(self.net.model({"y": y}), optimise=False)
            results = [peer.run(feed)["y"] for feed in self.feeds]
        except Exception:  # onnxruntime's errors share no other base
            return None
        # Where all that is left of a result is tiny, its relative error is not.
        peaks = [np.abs(x).max() for x in results if x.size]
        is_tame = peaks and all(peak == 0 or 1e-2 < peak < 1e3 for peak in peaks)
        is_small = all(x.size <= MAX_ELEMENTS for x in results)
        return [x.shape for x in results] if is_tame and is_small else None

    def alike(self, x, but=None):
        """The tensors that have its sizes in every run, but along one axis."""
        axes = [axis for axis in range(4) if axis != but]
        return [y for y, own in self.runs.items() if (own == self.runs[x])[:, axes].all()]

    def dim(self, x, axis):
        if self.rng.random() < 0.5:
            return self.net.Shape(x, start=axis, end=axis + 1)
        return self.net.Gather(self.net.Shape(x), ints(axis - self.rng.choice((0, 4))))

    def number(self, x, axis=None):
        """Arithmetic on a size or on `k`, as a vector of one integer that is not negative."""
        net, small = self.net, ints(self.rng.randint(2, 4))
        size = self.dim(x, self.rng.choice((0, 2, 3)) if axis is None else axis)

        def through_floats(op, operand, rounding):
            real = net.node(op, net.Cast(size, to=FLOAT), np.float32(operand))[0]
            return net.Cast(net.node(rounding, real)[0], to=INT64)

        ways = [
            lambda: size,
            lambda: "k",
            lambda: net.Min(size, "k"),
            lambda: net.Div(size, small),
            lambda: net.Mod(net.Sub(size, ints(7)), small),
            lambda: net.Abs(net.Div(net.Sub(ints(6), size), small)),
            lambda: net.Cast(net.Min(net.Cast(size, to=INT32), np.int32(small)), to=INT64),
            lambda: net.Where(net.Less(size, small), size, net.Sub(size, small)),
            lambda: net.Cast(net.Not(net.Equal(size, small)), to=INT64),
            lambda: through_floats("Mul", self.rng.choice((0.3, 0.5, 0.7, 0.1234)), "Floor"),
            lambda: through_floats("Div", self.rng.choice((2, 3, 1.7)), "Ceil"),
            lambda: through_floats("Pow", 0.6, "Floor"),
        ]
        return self.rng.choice(ways)()

    def vector(self, default, axis, own, length=4):
        return self.net.Concat(
            *(own if at == axis else ints(default) for at in range(length)), axis=0
        )

    def add_size_as_number(self, x, *shape):
        net = self.net
        size = self.rng.choice([self.number, net.Size])(x)
        real = net.Sqrt(net.Add(net.Cast(size, to=FLOAT), np.float32(1)))
        return net.node(self.rng.choice(["Add", "Mul", "Div"]), x, real)[0]

    def add_positions(self, x, *shape):
        net, axis, step = self.net, self.rng.randrange(4), self.rng.choice((1, 1, -2))
        start = net.Squeeze(self.number(x))
        stop = net.Add(start, net.Mul(net.Squeeze(self.dim(x, axis)), np.int64(step)))
        ramp = net.Cast(net.Range(start, stop, np.int64(step)), to=FLOAT)
        return net.Add(x, net.Unsqueeze(net.Sin(ramp), ints(*{0, 1, 2, 3} - {axis})))

    def add_binary(self, x, *shape):
        is_fixed = np.ptp(self.runs[x], axis=0) == 0
        sizes = (
            self.rng.choice((1, n)) if own else 1 for n, own in zip(shape, is_fixed, strict=True)
        )
        operands = self.rng.sample([x, self.rng.choice([*self.alike(x), normal(*sizes)])], 2)
        return self.net.node(self.rng.choice(["Add", "Add", "Mul", "Max"]), *operands)[0]

    def add_concat(self, x, *shape):
        axis = self.rng.randrange(4)
        others = self.rng.choices(self.alike(x, but=axis), k=self.rng.randint(1, 2))
        return self.net.Concat(x, *others, axis=axis)

    def add_slice(self, x, *shape):
        axis, step = self.rng.randrange(4), self.rng.choice((1, 1, 2, -1, -3))

        def place():
            ways = [
                lambda: ints(self.rng.choice((-999, -3, -1, 0, 1, 2, 999))),
                lambda: self.net.Sub(self.number(x, axis), ints(self.rng.choice((0, 0, 2)))),
            ]
            return self.rng.choice(ways)()

        end = ints(999 * step) if self.rng.random() < 0.5 else place()
        return self.net.Slice(x, place(), end, ints(axis), ints(step))

    add_slice_again = add_slice

    def add_split(self, x, *shape):
        net, axis = self.net, self.rng.randrange(4)
        first = net.Min(self.number(x, axis), size := self.dim(x, axis))
        parts = net.node(
            "Split", x, net.Concat(first, net.Sub(size, first), axis=0), results=2, axis=axis
        )
        return net.Concat(*parts[::-1], axis=axis)

    def add_padding(self, x, *shape):
        axis, mode = self.rng.choice((2, 3)), self.rng.choice(["constant", "reflect", "edge"])
        if mode != "constant" and not all(shape):
            return None
        amount = self.net.Sub(self.number(x, axis), ints(self.rng.randint(0, mode == "constant")))
        pads = self.vector(self.rng.randint(0, 1), self.rng.randrange(2), amount, length=2)
        return self.net.Pad(x, pads, "", ints(axis), mode=mode) if shape[axis] else None

    def add_reshape(self, x, *shape):
        net, (n, c, h, w) = self.net, (self.dim(x, axis) for axis in range(4))
        rest, one, same = ints(-1), ints(1), ints(0)
        shapes = [[same, same, net.Mul(h, w), one], [n, c, w, h], [net.Mul(n, c), one, w, h]]
        if all(shape):
            parts = net.Add(net.Mod(net.Mul("k", c), one), c)  # the channels, as data
            shapes += [[same, same, one, rest], [rest, c, w, one], [n, parts, rest, h]]
        return net.Reshape(x, net.Concat(*self.rng.choice(shapes), axis=0))

    def add_tile(self, x, *shape):
        count = self.net.Min(self.number(x), ints(3))
        return self.net.Tile(x, self.vector(1, self.rng.randrange(4), count))

    def add_expand(self, x, *shape):
        net, axis = self.net, self.rng.choice((2, 3))
        line = net.ReduceSum(net.Tanh(x), ints(axis))
        return net.Expand(line, self.vector(1, axis, self.number(x)))

    def add_constant_of_shape(self, x, *shape):
        fill = helper.make_tensor("fill", FLOAT, [1], [0.5])
        filled = self.net.ConstantOfShape(self.net.Shape(x), value=fill)
        return self.net.Concat(x, filled, axis=self.rng.randrange(4))

    def add_matmul(self, x, *shape):
        if np.ptp(self.runs[x][:, 3]):
            scores = self.net.MatMul(self.net.Tanh(x), self.net.Transpose(x, perm=[0, 1, 3, 2]))
            return self.net.Div(scores, self.net.Cast(self.dim(x, 3), to=FLOAT))
        return super().add_matmul(x, *shape)

    def add_same_conv(self, x, batch, channels, *image):
        weights = self.shared(self.rng.choice(CHANNELS), channels, *self.draws(2, 2, 4))
        mode = self.rng.choice(["SAME_UPPER", "SAME_LOWER"])
        return self.net.Conv(x, weights, auto_pad=mode, strides=self.draws(2, 1, 2))

    def add_ceil_pool(self, x, batch, channels, *image):
        sizes, pads = self.window(image)
        op, strides = self.rng.choice(["MaxPool", "AveragePool"]), self.draws(2, 1, 3)
        return self.net.node(op, x, kernel_shape=sizes, pads=pads, strides=strides, ceil_mode=1)[0]

    def add_resize(self, x, *shape):
        net, rng = self.net, self.rng
        attributes = {
            "mode": rng.choice(["nearest", "nearest", "linear", "cubic"]),
            "coordinate_transformation_mode": rng.choice(PLACINGS),
            "nearest_mode": rng.choice(ROUNDINGS),
        }
        if rng.random() < 0.5:
            scales = [rng.choice((2, 3, 0.5 if side > 1 else 2.5)) for side in shape[2:]]
            return net.Resize(x, "", np.float32([1, 1, *scales]), **attributes)
        sides = (net.Add(self.number(x), ints(1)) for _ in range(2))
        sizes = net.Concat(net.Shape(x, end=2), *sides, axis=0)
        return net.Resize(x, "", "", sizes, **attributes) if all(shape) else None

    def add_layer_norm(self, x, *shape):
        axis = self.rng.randrange(1, 4)
        if np.prod(shape[axis:]) < 4:  # too few to have a well-conditioned variance
            return None
        ones = self.net.Expand(np.float32(1), self.net.Shape(x, start=axis))
        return self.net.LayerNormalization(x, ones, axis=axis, epsilon=0.01)

    def add_running_total(self, x, *shape):
        flags = {name: self.rng.randint(0, 1) for name in ("exclusive", "reverse")}
        return self.net.CumSum(x, np.int64(self.rng.randrange(4)), **flags)

    def add_triangle(self, x, *shape):
        return self.net.Trilu(x, self.net.Squeeze(self.number(x)), upper=self.rng.randint(0, 1))

    def add_lstm(self, x, batch, channels, *image):
        net, hidden = self.net, self.rng.choice((3, 16))
        steps = net.Transpose(net.ReduceMean(net.Tanh(x), ints(2), keepdims=0), perm=[2, 0, 1])
        weights = (filters(8 * hidden, n).reshape(2, 4 * hidden, n) for n in (channels, hidden))
        states = net.LSTM(steps, *weights, hidden_size=hidden, direction="bidirectional")
        return net.Transpose(states, perm=[2, 3, 1, 0]) if batch else None

    def add_top_k(self, x, *shape):
        axis = self.rng.randrange(4)
        count = self.net.Min(self.number(x, axis), self.dim(x, axis))
        return self.net.node("TopK", x, count, results=2, axis=axis)[0] if all(shape) else None

    def chosen(self, x, axis):
        """Places along an axis, by a test that no rounding can turn."""
        net = self.net
        places = net.Range(np.int64(0), net.Squeeze(self.dim(x, axis)), np.int64(1))
        return net.Less(net.Mod(net.Mul(places, net.Add("k", ints(1))), ints(5)), ints(3))

    def add_selection(self, x, *shape):
        net, axis = self.net, self.rng.randrange(4)
        if self.rng.random() < 0.5:
            return net.Compress(x, self.chosen(x, axis), axis=axis)
        return net.Gather(x, net.Squeeze(net.NonZero(self.chosen(x, axis)), ints(0)), axis=axis)

    def add_scatter(self, x, *shape):
        net, axis = self.net, self.rng.randrange(4)
        place = net.Mod(self.number(x), net.Max(self.dim(x, axis), ints(1)))
        indices = net.Expand(place, net.Shape(x))
        return net.ScatterElements(x, indices, net.Tanh(x), axis=axis, reduction="add")

    def add_branch(self, x, *shape):
        def branch(op, *inputs, **attributes):
            name = f"{op}{self.rng.getrandbits(32)}"
            node = helper.make_node(op, inputs, [name], **attributes)
            return helper.make_graph(
                [node], name, [], [helper.make_tensor_value_info(name, FLOAT, None)]
            )

        other = self.rng.choice([branch("Neg", x), branch("Concat", x, x, axis=3)])
        condition = self.net.Less(self.number(x), ints(3))
        return self.net.If(condition, then_branch=branch("Relu", x), else_branch=other)
