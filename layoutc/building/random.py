"""Random numbers as formulas: Philox2x32-10, of Salmon et al., "Parallel random numbers" (2011).

A number is a function of its key and its counter, so no order of threads can change it. The key
comes from the seed, the op and the trips of the loops around it, and the counter from the run and
the element.
"""

import math
from functools import partial

from layoutc.building.network import Network
from layoutc.ir import DType, Formula, Shape, Value, call, require
from layoutc.ir.sizes import RUN, highest
from layoutc.ops import Accumulate, Gather, Reduce
from layoutc.ops.axes import replace_at

_ROUNDS, _MULTIPLIER, _GOLDEN = 10, 0xD256D193, 0x9E3779B9
_WORD = 2**32 - 1
_BRANCHING = 64  # of the search among classes


def philox(net: Network, counters: Value, key: Value) -> Value:
    """Both words of a counter lie in one u64, the first in its lower half. So do the result's."""

    def round_(number: int, state: Formula, key: Formula) -> Formula:
        product = call("bit_and", state, _WORD) * _MULTIPLIER
        own_key = call("bit_and", key + (number * _GOLDEN & _WORD), _WORD)
        first = call("bit_xor", call("shift_right", call("bit_xor", product, state), 32), own_key)
        return call("bit_or", call("shift_left", product, 32), first)

    for number in range(_ROUNDS):
        counters = net.map(partial(round_, number), counters, key)
    return counters


def random_bits(net: Network, shape: Shape, seed: int) -> Value:
    """A u64 for each element. No two calls draw the same numbers."""
    net.expect(math.prod(shape), "<=", 2**32, f"{shape} is too many random numbers for one run")
    key = net.constant((seed + next(net.draws) * _GOLDEN) & _WORD, DType.u64)
    for trip in net.trips:
        key = net.map(partial(_mixed, trip), key)

    def counter(*position: Formula) -> Formula:
        offsets = (x * math.prod(shape[axis + 1 :]) for axis, x in enumerate(position))
        return call("u64", sum(offsets, call("shift_left", call("i64", RUN.size), 32)))

    ones = (1,) * len(shape)
    axes = [net.reshape(net.arange(n), replace_at(ones, at, n)) for at, n in enumerate(shape)]
    return philox(net, net.map(counter, *axes or [net.constant(0, DType.i64)]), key)


def _mixed(trip: int, key: Formula) -> Formula:
    return call("bit_xor", key, call("u64", call("i64", trip))) * _MULTIPLIER


def _fraction(bits: Formula, first: int, count: int, dtype: DType) -> Formula:
    """So many of the bits, as a number in [0, 1)."""
    field = call("bit_and", call("i64", call("shift_right", bits, first)), 2**count - 1)
    return call(str(dtype), field) / 2.0**count


def working_float(dtype: DType) -> DType:
    require(dtype.is_float, f"{dtype} is not a float type")
    return DType.f64 if dtype is DType.f64 else DType.f32


def uniform(net: Network, shape: Shape, dtype: DType, seed: int) -> Value:
    """In [0, 1), in the `working_float` of a type."""
    dtype = working_float(dtype)
    digits = 53 if dtype is DType.f64 else 24
    return net.map(lambda x: _fraction(x, 0, digits, dtype), random_bits(net, shape, seed))


def normal(net: Network, shape: Shape, dtype: DType, seed: int) -> Value:
    """Standard normal, by Box and Muller's transform, in the `working_float` of a type."""
    dtype = working_float(dtype)
    digits = 32 if dtype is DType.f64 else 24

    def transform(bits: Formula) -> Formula:
        size, turn = (_fraction(bits, first, digits, dtype) for first in (0, 32))
        return call("sqrt", -2 * call("log", 1 - size)) * call("cos", turn * (2 * math.pi))

    return net.map(transform, random_bits(net, shape, seed))


def categorical(net: Network, logits: Value, samples: int, seed: int) -> Value:
    """From [batch, classes] to i64 [batch, samples], by a search in the running sum of weights."""
    (batch, classes), dtype = logits.shape, working_float(logits.type.dtype)
    net.expect(1, "<=", classes, "there are no classes to choose from")
    logits = net.reshape(net.cast(logits, dtype), (batch, 1, classes))
    weights = net.map(
        lambda x, top: call("select", call("equal", x, top), 1, call("exp", x - top)),
        logits,
        net.add(Reduce((2,), "max"), logits),
    )
    sums = net.add(Accumulate(2, "sum"), weights)
    draws = uniform(net, (batch, samples, 1), dtype, seed)
    targets = net.map(Formula.__mul__, draws, net.narrow(sums, 2, classes - 1, 1))
    return net.reshape(_count_at_most(net, sums, targets), (batch, samples))


def _count_at_most(net: Network, rising: Value, targets: Value) -> Value:
    """How many elements along axis 2 are at most each target. The last never counts."""
    last, found = rising.shape[2] - 1, net.full((1, 1, 1), 0, DType.i64)
    span = highest(last) + 1
    while span > 1:
        step = -(-span // _BRANCHING)
        ends = net.constant([[range(step - 1, span, step)]], DType.i64)
        pivots = net.map(lambda start, end: call("min", start + end, last), found, ends)
        passed = net.map(
            lambda x, target: call("i64", call("less_equal", x, target)),
            net.add(Gather((2,)), rising, pivots),
            targets,
        )
        found = net.map(partial(_advanced, step, last), found, net.add(Reduce((2,), "sum"), passed))
        span = step
    return net.expand(found, targets.shape)


def _advanced(step: int, last: int, start: Formula, count: Formula) -> Formula:
    return call("min", start + count * step, last)
