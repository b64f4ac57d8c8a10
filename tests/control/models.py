"""Models with branches, loops and sequences, each with inputs that take it different ways."""

from dataclasses import dataclass, field

import numpy as np
import onnx

import layoutc
from bench.peers import OnnxRuntime
from tests.support import normal

NUMBERS = """int64 zero = {0}, int64 one = {1}, int64 forever = {9223372036854775807},
    int64[1] first = {0}, int64[1] second = {1}, bool yes = {1}, float half = {0.5}"""
TRIP = "(int64 i, bool go, "


def parsed(text, opset=17, **weights):
    """ONNX's text form, with some numbers at hand, and seeded weights of the given shapes."""
    signature, nodes = text.split("{", 1)
    header = f'<ir_version: 9, opset_import: ["": {opset}]> g'
    model = onnx.parser.parse_model(f"{header} {signature} <{NUMBERS}> {{{nodes}")
    for at, (name, shape) in enumerate(weights.items()):
        array = normal(*shape, seed=at) * np.float32(np.prod(shape[1:]) ** -0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@dataclass
class Case:
    model: onnx.ModelProto
    runs: list[dict]
    options: dict = field(default_factory=dict)

    def read(self):
        return layoutc.read(self.model, **self.options)

    def check(self, run):
        peer = OnnxRuntime(self.model, optimise=False)
        for given in self.runs:
            inputs = {name: np.asarray(value) for name, value in given.items()}
            actual = run(inputs)
            for name, expected in peer.run(inputs).items():
                assert actual[name].shape == expected.shape, name
                scale = np.abs(expected, dtype=np.float64).max(initial=0)
                np.testing.assert_allclose(actual[name], expected, 0, 1e-4 * scale, err_msg=name)


BRANCH_ON_BATCH = """(float[batch,4] x) => (float[batch,4] y) {
    n = Shape<end=1>(x)  many = Greater(n, second)
    y = If(many) <then_branch = a () => (float[batch,4] p) { p = Softmax(x) },
                  else_branch = b () => (float[batch,4] q) { q = Identity(x) }> }"""

MERGED_DECODER = """(float[1,new,8] x, float[1,old,8] past, float[1,5,8] memory, bool[1] cached)
    => (float[1,new,8] y, float[1,all,8] present, float[a,b,8] cross) {
    y, present, cross = If(cached) <
        then_branch = a () => (float[] y1, float[] k1, float[] none) {
            fresh = MatMul(x, w)  k1 = Concat<axis=1>(past, fresh)
            t1 = Transpose<perm=[0,2,1]>(k1)  s1 = MatMul(x, t1)  p1 = Softmax(s1)
            y1 = MatMul(p1, k1)  none = Constant<value = float[0,1,8] {}>() },
        else_branch = b () => (float[] y2, float[] k2, float[] keys) {
            k2 = MatMul(x, w)
            t2 = Transpose<perm=[0,2,1]>(k2)  s2 = MatMul(x, t2)  p2 = Softmax(s2)
            y2 = MatMul(p2, k2)  keys = MatMul(memory, w) }> }""".replace("float[]", "float[?,?,?]")

RECURRENT = f"""(float[steps,1,4] x, float[1,8] start) => (float[1,8] last, float[?,1,8] every) {{
    shape = Shape(x)  count = Gather(shape, zero)
    last, every = Loop(count, yes, start) <body = b {TRIP} float[1,8] h)
        => (bool more, float[1,8] next, float[1,8] seen) {{
        now = Gather(x, i)  a = MatMul(now, w)  b = MatMul(h, r)  sum = Add(a, b)
        next = Tanh(sum)  seen = Identity(next)  more = Identity(go) }}> }}"""

CONVS_IN_A_LOOP = f"""(float[1,32,12,12] x, int64 count) => (float[1,32,12,12] y) {{
    y, unused = Loop(count, yes, x, w) <body = b {TRIP} float[1,32,12,12] h, float[32,32,3,3] k)
        => (bool more, float[1,32,12,12] next, float[32,32,3,3] same) {{
        [widen] a = Conv<pads=[1,1,1,1]>(h, k)  b = Relu(a)
        [mix] c = Conv<pads=[1,1,1,1]>(b, v)  next = Tanh(c)
        same = Identity(k)  more = Identity(go) }}> }}"""

UNTIL_SMALL = f"""(float[3,5] x, bool enter) => (float[3,5] y, float[?] peaks) {{
    most = Constant<value_int=40>()
    y, peaks = Loop(most, enter, x) <body = b {TRIP} float[3,5] h)
        => (bool more, float[3,5] next, float peak) {{
        next = Mul(h, half)  peak = ReduceMax<keepdims=0>(next)
        more = Greater(peak, half) }}> }}"""

COUNTED_WHILE = f"""(float[n,3] x, float[3] start) => (int64 trips, float[3] y, float[?,3] all) {{
    shape = Shape(x)  n = Gather(shape, zero)  enter = Less(zero, n)
    trips, y, all = Loop("", enter, zero, start) <body = b {TRIP} int64 at, float[3] total)
        => (bool more, int64 following, float[3] sum, float[3] seen) {{
        row = Gather(x, at)  sum = Add(total, row)  seen = Neg(sum)
        following = Add(at, one)  more = Less(following, n) }}> }}"""

SWAPPING = f"""(float[2,8] p, float[2,8] q, int64 count)
    => (float[2,8] a, float[2,8] b, float[2,8] c, float[2,8] d, float[2,8] e) {{
    a, b, c, d, e = Loop(count, "", p, q, p, q, p) <body = b
        {TRIP} float[2,8] u, float[2,8] v, float[2,8] s, float[2,8] t, float[2,8] z)
        => (bool more, float[2,8] u2, float[2,8] v2, float[2,8] s2, float[2,8] t2, float[2,8] z2) {{
        u2 = Identity(v)  v2 = Identity(u)  m = MatMul(s, w)  s2 = Add(m, u)
        t2 = Identity(s2)  z2 = Sub(t, z)  more = Identity(go) }}> }}"""

GROWING_CACHE = f"""(float[2,old,4] past, float[2,1,4] x) => (float[2,?,4] cache, float[2,1,4] y) {{
    count = Constant<value_int=12>()
    cache, y = Loop(count, yes, past, x) <body = b {TRIP} float[2,?,4] keys, float[2,1,4] token)
        => (bool more, float[2,?,4] longer, float[2,1,4] next) {{
        longer = Concat<axis=1>(keys, token)  t = Transpose<perm=[0,2,1]>(longer)
        s = MatMul(token, t)  p = Softmax(s)  mixed = MatMul(p, longer)  next = MatMul(mixed, w)
        more = Identity(go) }}> }}"""

PROMPT_THEN_TOKENS = f"""(float[n,4] prompt, float[0,4] empty, bool enter)
    => (float[?,4] cache, float[?,4] token, float[?,1,4] all) {{
    count = Constant<value_int=10>()
    cache, token, all = Loop(count, enter, empty, prompt) <body = b
        {TRIP} float[?,4] keys, float[?,4] new)
        => (bool more, float[?,4] longer, float[1,4] next, float[1,4] seen) {{
        longer = Concat<axis=0>(keys, new)  mean = ReduceMean<axes=[0]>(longer)
        next = MatMul(mean, w)  seen = Identity(next)  more = Identity(go) }}> }}"""

NESTED = f"""(float[4,6] x, int64 count) => (float[4,6] y) {{
    y = Loop(count, yes, x) <body = outer {TRIP} float[4,6] h) => (bool more, float[4,6] next) {{
        more = Identity(go)  total = ReduceSum<keepdims=0>(h)  large = Greater(total, half)
        next = If(large) <
            then_branch = a () => (float[4,6] lowered) {{
                lowered = Loop(i, yes, h) <body = inner (int64 j, bool on, float[4,6] g)
                    => (bool again, float[4,6] less) {{
                    step = Cast<to=1>(j)  m = MatMul(g, w)  t = Tanh(m)  u = Sub(t, step)
                    less = Add(u, x)  again = Identity(on) }}> }},
            else_branch = b () => (float[4,6] raised) {{ raised = Abs(h) }}> }}> }}"""

SCAN = """(float[2] start, float[2,n] x, float[n,2] z) => (float[2] y, float[2,n] a, float[n,2] b) {
    y, a, b = Scan(start, x, z) <num_scan_inputs=2, scan_input_axes=[-1,0],
        scan_input_directions=[0,1], scan_output_axes=[1,0], scan_output_directions=[1,0],
        body = b (float[2] h, float[2] p, float[2] q) => (float[2] next, float[2] u, float[2] v) {
        m = Mul(h, p)  s = Add(m, q)  next = Tanh(s)  u = Identity(s)  v = Identity(h) }> }"""

APPENDING = f"""(float[n,3] x) => (float[?] flat, float[3,?] stacked, int64 length,
    float[3] last) {{
    rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)
    head = SequenceAt(rows, zero)  begun = SequenceConstruct(head)
    all = Loop(count, yes, begun) <body = b {TRIP} seq(float[3]) s)
        => (bool more, seq(float[3]) longer) {{
        row = SequenceAt(rows, i)  a = Exp(row)  b = Neg(row)
        t = SequenceInsert(s, a)  longer = SequenceInsert(t, b)  more = Identity(go) }}>
    flat = ConcatFromSequence<axis=0>(all)  stacked = ConcatFromSequence<axis=-1, new_axis=1>(all)
    length = SequenceLength(all)  end = Neg(one)  last = SequenceAt(all, end) }}"""

LISTS = """(float[2,7] x, bool flag) => (float[2,?] y) {
    three = Constant<value_int=3>()  pieces = SplitToSequence<axis=1>(x, three)
    chosen = If(flag) <
        then_branch = a () => (seq(float[2,?]) p) { p = SequenceErase(pieces, zero) },
        else_branch = b () => (seq(float[2,?]) q) { q = SequenceErase(pieces) }>
    mapped = SequenceMap(chosen) <body = m (float[2,?] e) => (float[2,?] f) { f = Exp(e) }>
    longer = SequenceInsert(mapped, x, one)  y = ConcatFromSequence<axis=1>(longer) }"""

SHRINKING = f"""(float[12] x) => (float[?] picked, float[?] rest) {{
    none = Constant<value = float[0] {{}}>()  many = Constant<value_int=5>()
    rest, picked = Loop(many, yes, x, none) <body = b {TRIP} float[?] left, float[?] kept)
        => (bool more, float[?] fewer, float[?] longer) {{
        best = ReduceMax(left)  limit = Sub(best, half)  far = Less(left, limit)
        fewer = Compress(left, far)  longer = Concat<axis=0>(kept, best)
        count = Size(fewer)  more = Greater(count, zero) }}> }}"""

DRAINING = f"""(float[20,2] x) => (float[?,2] y) {{
    count = Constant<value_int=11>()  end = Constant<value_ints=[99]>()
    y = Loop(count, yes, x) <body = b {TRIP} float[?,2] queue) => (bool more, float[?,2] next) {{
        head = Slice(queue, first, second)  tail = Slice(queue, second, end)
        next = Add(tail, head)  more = Identity(go) }}> }}"""

WHILE_LARGE = f"""(float[4] x) => (float[4] y, float[?,4] all) {{
    [halving] y, all = Loop(forever, yes, x) <body = b {TRIP} float[4] h)
        => (bool more, float[4] next, float[4] seen) {{
        next = Mul(h, half)  seen = Identity(h)  peak = ReduceMax<keepdims=0>(next)
        more = Greater(peak, half) }}> }}"""

FOUND_IN_A_BRANCH = """(float[6] x, bool flag) => (float[?] y) {
    z = If(flag) <
        then_branch = a () => (float[?] p) { large = Greater(x, half)  p = Compress(x, large) },
        else_branch = b () => (float[?] q) { q = Slice(x, first, second) }>
    y = Exp(z) }"""

BREAKING = f"""(float[1,4] x) => (int64[1,?] tokens) {{
    none = SequenceEmpty<dtype=7>()  most = Constant<value_int=30>()
    last, count, all = Loop(forever, yes, x, zero, none) <body = b
        {TRIP} float[1,4] h, int64 at, seq(int64[1]) s)
        => (bool more, float[1,4] next, int64 following, seq(int64[1]) longer) {{
        m = MatMul(h, w)  next = Sin(m)  token = ArgMax<axis=1, keepdims=0>(next)
        longer = SequenceInsert(s, token)  is_end = Equal(token, zero)
        following = Add(at, one)  is_full = GreaterOrEqual(following, most)
        end = Squeeze(is_end)  stop = Or(end, is_full)  more = Not(stop) }}>
    tokens = ConcatFromSequence<axis=1, new_axis=1>(all) }}"""

PER_IMAGE = f"""(float[n,5] x) => (float[?] y) {{
    rows = SplitToSequence<keepdims=0>(x, one)  count = SequenceLength(rows)  none = SequenceEmpty()
    all = Loop(count, yes, none) <body = b {TRIP} seq(float[?]) s)
        => (bool more, seq(float[?]) longer) {{
        row = SequenceAt(rows, i)  large = Greater(row, half)  found = Compress(row, large)
        longer = SequenceInsert(s, found)  more = Identity(go) }}>
    y = ConcatFromSequence<axis=0>(all) }}"""

IF_LONG_ENOUGH = """(float[1,4,n] x) => (float[1,4,n] y) {
    a = Exp(x)  b = Sin(x)  n = Shape<start=2>(x)  least = Constant<value_ints=[40]>()
    is_long = GreaterOrEqual(n, least)
    level = If(is_long) <
        then_branch = t () => (float[1,4,1] p) {
            c = Conv(a, w)  d = Softmax(c)  e = Mul(c, d)  p = ReduceMean<axes=[2]>(e) },
        else_branch = f () => (float[1,4,1] q) { s = Softmax(a)  q = ReduceMax<axes=[2]>(s) }>
    m = Softmax(b)  k = Mul(m, level)  j = Softmax(k)  y = Sum(j, a, b, m) }"""

HALVES = """(float16[2,4] x, bool flag) => (float16[2,4] y) {
    r = Relu(x)
    z = If(flag) <then_branch = a () => (float16[2,4] p) { p = Add(r, r) },
                  else_branch = b () => (float16[2,4] q) { q = Neg(r) }>
    y = Abs(z) }"""


def _decoding(new, old, cached):
    x, past, memory = normal(1, new, 8), normal(1, old, 8), normal(1, 5, 8)
    return {"x": x, "past": past, "memory": memory, "cached": [cached]}


def _ranged(**sizes):
    return {"shapes": sizes}


CASES = {
    "branch on the batch": Case(
        parsed(BRANCH_ON_BATCH), [{"x": normal(n, 4)} for n in (1, 2, 5)], _ranged(batch=(1, 8))
    ),
    "merged decoder": Case(
        parsed(MERGED_DECODER, w=(8, 8)),
        [_decoding(3, 0, False), _decoding(1, 3, True), _decoding(2, 6, False)],
        _ranged(new=(1, 8), old=(0, 16)),
    ),
    "recurrent": Case(
        parsed(RECURRENT, w=(4, 8), r=(8, 8)),
        [{"x": normal(n, 1, 4), "start": normal(1, 8)} for n in (1, 0, 7, 2000)],
        _ranged(steps=(0, 2000)),
    ),
    "convs in a loop": Case(
        parsed(CONVS_IN_A_LOOP, w=(32, 32, 3, 3), v=(32, 32, 3, 3)),
        [{"x": normal(1, 32, 12, 12), "count": n} for n in (3, 0, -2, 1)],
    ),
    "until small": Case(
        parsed(UNTIL_SMALL),
        [{"x": normal(3, 5) * s, "enter": e} for s, e in ((99, True), (1, False), (1e20, True))],
    ),
    "counted while": Case(
        parsed(COUNTED_WHILE),
        [{"x": normal(n, 3), "start": normal(3)} for n in (1, 20, 6)],
        _ranged(n=(1, 20)),
    ),
    "swapping": Case(
        parsed(SWAPPING, w=(8, 8)),
        [{"p": normal(2, 8), "q": normal(2, 8, seed=1), "count": n} for n in range(4)],
    ),
    "growing cache": Case(
        parsed(GROWING_CACHE, w=(4, 4)),
        [{"past": normal(2, n, 4), "x": normal(2, 1, 4)} for n in (0, 5)],
        _ranged(old=(0, 5)),
    ),
    "prompt, then tokens": Case(
        parsed(PROMPT_THEN_TOKENS, w=(4, 4)),
        [
            {"prompt": normal(n, 4), "empty": normal(0, 4), "enter": enter}
            for n, enter in ((5, True), (3, False), (1, True))
        ],
        _ranged(n=(1, 6)),
    ),
    "nested": Case(
        parsed(NESTED, w=(6, 6)), [{"x": normal(4, 6), "count": n} for n in (0, 1, 2, 7)]
    ),
    "scan": Case(
        parsed(SCAN),
        [{"start": normal(2), "x": normal(2, n), "z": normal(n, 2)} for n in (1, 9)],
        _ranged(n=(1, 9)),
    ),
    "appending": Case(parsed(APPENDING), [{"x": normal(n, 3)} for n in (1, 4)], _ranged(n=(1, 6))),
    "shrinking by data": Case(parsed(SHRINKING), [{"x": normal(12) * s} for s in (0.3, 1, 9)]),
    "draining": Case(parsed(DRAINING), [{"x": normal(20, 2)}]),
    "while large": Case(
        parsed(WHILE_LARGE),
        [{"x": np.float32([1, 0, 2, top])} for top in (0, 99, 2**20)],
        {"bounds": {"halving": (0, 21)}},
    ),
    "found in a branch": Case(
        parsed(FOUND_IN_A_BRANCH),
        [{"x": normal(6) + s, "flag": x} for s, x in ((0.5, True), (0, False), (-9, True))],
    ),
    "breaking": Case(
        parsed(BREAKING, w=(4, 4)),
        [{"x": x} for x in (normal(1, 4), -normal(1, 4), normal(1, 4, seed=2))],
    ),
    "per image": Case(
        parsed(PER_IMAGE),
        [{"x": x} for x in (normal(1, 5) - 9, normal(4, 5), normal(6, 5) + 9)],
        _ranged(n=(1, 6)),
    ),
    "if long enough": Case(
        parsed(IF_LONG_ENOUGH, w=(4, 4, 40)),
        [{"x": normal(1, 4, n)} for n in (1, 20, 39, 40, 200)],
        _ranged(n=(1, 200)),
    ),
    "lists": Case(parsed(LISTS), [{"x": normal(2, 7), "flag": x} for x in (True, False)]),
    "halves": Case(
        parsed(HALVES), [{"x": normal(2, 4).astype(np.float16), "flag": x} for x in (True, False)]
    ),
}
