import pytest

from layoutc.passes import AbsorbDimshuffles, SinkDimshuffles
from tests.passes.checks import assert_keeps, assert_rewrites

X = "%x = input() {name='x'} : f32[2,3,4]"
NO_PADS = "((0, 0), (0, 0), (0, 0))"
POOL = f"kind='max', strides=(1, 1, 1), dilations=(1, 1, 1), pads={NO_PADS}, counted={NO_PADS}"


def test_dimshuffles_compose():
    assert_rewrites(
        SinkDimshuffles(),
        f"""
        {X}
        %a = dimshuffle(%x) {{perm=(1, 0, 2)}} : f32[3,2,4]
        %b = dimshuffle(%a) {{perm=(0, 2, 1)}} : f32[3,4,2]
        output 'y' = %b
        """,
        f"""
        {X}
        %b = dimshuffle(%x) {{perm=(1, 2, 0)}} : f32[3,4,2]
        output 'y' = %b
        """,
    )


@pytest.mark.parametrize(
    ("shuffled", "straight", "shape"),
    [
        ("elementwise(%a) {formula=tanh(x0)}", "elementwise(%x) {formula=tanh(x0)}", (2, 3, 4)),
        ("concat(%a, %a) {axis=0}", "concat(%x, %x) {axis=1}", (2, 6, 4)),
        ("reduce(%a) {axes=(1,), kind='sum'}", "reduce(%x) {axes=(2,), kind='sum'}", (2, 3, 1)),
        ("softmax(%a) {axes=(2,)}", "softmax(%x) {axes=(0,)}", (2, 3, 4)),
        (
            "pad(%a) {pads=((1, 0), (0, 2), (0, 0))}",
            "pad(%x) {pads=((0, 0), (1, 0), (0, 2))}",
            (2, 4, 6),
        ),
        (
            f"pool(%a) {{sizes=(1, 3, 1), {POOL}}}",
            f"pool(%x) {{sizes=(1, 1, 3), {POOL}}}",
            (2, 3, 2),
        ),
    ],
)
def test_a_pair_cancels_through_an_op(shuffled, straight, shape):
    n, c, w = shape
    assert_rewrites(
        SinkDimshuffles(),
        f"""
        {X}
        %a = dimshuffle(%x) {{perm=(1, 2, 0)}} : f32[3,4,2]
        %b = {shuffled} : f32[{c},{w},{n}]
        %c = dimshuffle(%b) {{perm=(2, 0, 1)}} : f32[{n},{c},{w}]
        output 'y' = %c
        """,
        f"""
        {X}
        %c = {straight} : f32[{n},{c},{w}]
        output 'y' = %c
        """,
    )


def test_a_dimshuffle_stays_if_moving_it_would_make_another():
    assert_keeps(
        SinkDimshuffles(),
        """
        %x = input() {name='x'} : f32[3,3]
        %s = softmax(%x) {axes=(0,)} : f32[3,3]
        %t = dimshuffle(%s) {perm=(1, 0)} : f32[3,3]
        %y = elementwise(%t, %s) {formula=sub(x0, x1)} : f32[3,3]
        output 'y' = %y
        """,
    )


def dense_after(perm, shape):
    return f"""
        %x = input() {{name='x'}} : f32[2,2,3]
        %w = constant() {{values=(0.0, 1.0, 2.0, 3.0, 4.0, 5.0)}} : f32[6,1]
        %a = dimshuffle(%x) {{perm={perm}}} : f32[{shape}]
        %b = reshape(%a) {{shape=(2, 6)}} : f32[2,6]
        %y = mat_mul(%b, %w) : f32[2,1]
        output 'y' = %y
        """


def test_dense_weights_absorb_a_dimshuffle():
    assert_rewrites(
        AbsorbDimshuffles(),
        dense_after((0, 2, 1), "2,3,2"),
        """
        %x = input() {name='x'} : f32[2,2,3]
        %b = reshape(%x) {shape=(2, 6)} : f32[2,6]
        %w = constant() {values=(0.0, 2.0, 4.0, 1.0, 3.0, 5.0)} : f32[6,1]
        %y = mat_mul(%b, %w) : f32[2,1]
        output 'y' = %y
        """,
    )


def test_weights_cannot_absorb_a_dimshuffle_that_mixes_rows():
    assert_keeps(AbsorbDimshuffles(), dense_after((1, 0, 2), "2,2,3"))
