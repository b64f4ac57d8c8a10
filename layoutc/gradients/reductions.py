"""Gradients of reductions, moments and softmax."""

from layoutc.gradients.elementwise import sums
from layoutc.gradients.rule import Flow, differentiates
from layoutc.ir import Arg, Value, call, require
from layoutc.ops import Moments, Reduce, Softmax


@differentiates(Reduce)
def reduction(op: Reduce, flow: Flow) -> Value:
    require(op.kind != "product", "a product along an axis has no gradient")
    net, data, result, gradient = flow.net, flow.data, flow.node.output, flow.gradient
    if op.kind in ("max", "min"):  # ties share it
        ties = net.cast(net.map(lambda x, y: call("equal", x, y), data, result), data.type.dtype)
        count = net.add(Reduce(op.axes, "sum"), ties)
        return net.map(lambda tie, g, n: tie * g / n, ties, gradient, count)
    if op.kind == "mean":
        gradient = net.map(lambda g: g / (data.type.size // result.type.size), gradient)
    return net.expand(gradient, data.shape)


@differentiates(Moments)
def moments(op: Moments, flow: Flow) -> Value:
    net, data, mean = flow.net, flow.data, flow.node.outputs[0]
    count, zero = data.type.size // mean.type.size, net.full(mean.shape, 0, mean.type.dtype)
    of_mean, of_variance = (gradient or zero for gradient in flow.gradients)
    slope, shift = (
        net.map(lambda g: g * (2 / count), of_variance),
        net.map(lambda g: g / count, of_mean),
    )
    return net.map(lambda x, m, a, b: (x - m) * a + b, data, mean, slope, shift)


@differentiates(Softmax)
def softmax(op: Softmax, flow: Flow) -> Value:
    operands = flow.gradient, flow.node.output
    (total,) = sums(flow.net, op.axes, [Arg(0) * Arg(1)], operands)
    return flow.net.map(lambda g, y, t: (g - t) * y, *operands, total)
