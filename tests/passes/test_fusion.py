import pytest

from layoutc.passes import FoldBatchNorm, FoldPadding, FuseElementwise, FuseEpilogues
from layoutc.passes.fold_score_scales import FoldScoreScales
from layoutc.passes.fuse_moved_epilogues import FuseMovedEpilogues
from tests.passes.checks import assert_keeps, assert_rewrites

X = "%x = input() {name='x'} : f32[3,2,5]"
W = "%w = constant() {values=(1.0, 2.0, 3.0, 4.0)} : f32[2,2,1]"
SCALE = "%s = constant() {values=(2.0, -1.0)} : f32[1,2,1]"
PLAIN = "strides=(1,), pads=((0, 0),), dilations=(1,)"
CONV = f"%c = conv(%x, %w) {{{PLAIN}}} : f32[3,2,5]"


def test_batchnorm_folds_into_a_copy_of_shared_weights():
    assert_rewrites(
        FoldBatchNorm(),
        f"""
        {X}
        {W}
        {SCALE}
        %other = conv(%x, %w) {{{PLAIN}}} : f32[3,2,5]
        {CONV}
        %y = elementwise(%c, %s) {{formula=add(mul(sub(x0, 3.0), x1), 1.0)}} : f32[3,2,5]
        output 'y' = %y
        output 'other' = %other
        """,
        f"""
        {X}
        {W}
        %other = conv(%x, %w) {{{PLAIN}}} : f32[3,2,5]
        %scaled = constant() {{values=(2.0, 4.0, -3.0, -4.0)}} : f32[2,2,1]
        %b = constant() {{values=(-5.0, 4.0)}} : f32[1,2,1]
        %y = conv(%x, %scaled, %b) {{epilogue=add(x0, x1), {PLAIN}}} : f32[3,2,5]
        output 'y' = %y
        output 'other' = %other
        """,
    )


@pytest.mark.parametrize("fuse", [FoldBatchNorm(), FuseEpilogues()])
@pytest.mark.parametrize("other", ["output 'c' = %c", "output 'z' = %z"])
def test_nothing_fuses_into_a_conv_whose_result_has_another_reader(fuse, other):
    reader = "%z = softmax(%c) {axes=(1,)} : f32[3,2,5]" if "%z" in other else ""
    assert_keeps(
        fuse,
        f"""
        {X}
        {W}
        {SCALE}
        {CONV}
        %y = elementwise(%c, %s) {{formula=mul(x0, x1)}} : f32[3,2,5]
        {reader}
        output 'y' = %y
        {other}
        """,
    )


@pytest.mark.parametrize(
    ("scale", "formula"),
    [
        (SCALE, "mul(max(x0, 0), x1)"),
        (SCALE, "div(x1, x0)"),
        ("%s = constant() {values=(1.0, 2.0, 3.0)} : f32[3,1,1]", "mul(x0, x1)"),
    ],
)
def test_only_a_line_for_each_channel_folds(scale, formula):
    assert_keeps(
        FoldBatchNorm(),
        f"""
        {X}
        {W}
        {scale}
        {CONV}
        %y = elementwise(%c, %s) {{formula={formula}}} : f32[3,2,5]
        output 'y' = %y
        """,
    )


def test_a_residual_and_relu_join_the_epilogue_with_their_sources():
    assert_rewrites(
        FuseEpilogues(),
        f"""
        {X}
        {W}
        {CONV} from 'conv'
        %a = elementwise(%x, %c) {{formula=add(x0, x1)}} : f32[3,2,5] from 'add'
        %y = elementwise(%a) {{formula=max(x0, 0)}} : f32[3,2,5] from 'relu'
        output 'y' = %y
        """,
        f"""
        {X}
        {W}
        %y = conv(%x, %w, %x) {{epilogue=max(add(x1, x0), 0), {PLAIN}}} : f32[3,2,5] \
from 'conv', 'add', 'relu'
        output 'y' = %y
        """,
    )


def test_an_elementwise_chain_becomes_one_formula():
    assert_rewrites(
        FuseElementwise(),
        f"""
        {X}
        %k = constant() {{values=(0.5,)}} : f32[1,1,1]
        %a = elementwise(%x, %k) {{formula=mul(x0, x1)}} : f32[3,2,5]
        %b = elementwise(%a) {{formula=tanh(x0)}} : f32[3,2,5]
        %y = elementwise(%b, %x) {{formula=sub(x0, x1)}} : f32[3,2,5]
        output 'y' = %y
        """,
        f"""
        {X}
        %y = elementwise(%x) {{formula=sub(tanh(mul(x0, 0.5)), x0)}} : f32[3,2,5]
        output 'y' = %y
        """,
    )


def test_a_stretched_operand_is_not_computed_again_for_every_element():
    assert_keeps(
        FuseElementwise(),
        f"""
        {X}
        %v = input() {{name='v'}} : f32[1,2,1]
        %a = elementwise(%v) {{formula=exp(x0)}} : f32[1,2,1]
        %y = elementwise(%x, %a) {{formula=mul(x0, x1)}} : f32[3,2,5]
        output 'y' = %y
        """,
    )


def padded_conv(value):
    return f"""
        {X}
        {W}
        %p = pad(%x) {{pads=((0, 0), (0, 0), (1, 2)), value={value}}} : f32[3,2,8]
        %y = conv(%p, %w) {{{PLAIN}}} : f32[3,2,8]
        output 'y' = %y
        """


def test_zero_padding_joins_the_conv():
    assert_rewrites(
        FoldPadding(),
        padded_conv(0.0),
        f"""
        {X}
        {W}
        %y = conv(%x, %w) {{strides=(1,), pads=((1, 2),), dilations=(1,)}} : f32[3,2,8]
        output 'y' = %y
        """,
    )


def test_other_padding_does_not():
    assert_keeps(FoldPadding(), padded_conv(1.0))


def scaled_scores(factor, after):
    return f"""
        {X}
        %q = elementwise(%x) {{formula=mul(x0, {factor})}} : f32[3,2,5]
        %k = elementwise(%x) {{formula=div(x0, 4.0)}} : f32[3,2,5]
        %t = dimshuffle(%k) {{perm=(0, 2, 1)}} : f32[3,5,2]
        %s = mat_mul(%q, %t) {{epilogue=tanh(x0)}} : f32[3,2,2]
        %y = {after} : f32[3,2,2]
        output 'y' = %y
        """


def test_the_scales_of_queries_and_keys_move_to_the_scores():
    assert_rewrites(
        FoldScoreScales(),
        scaled_scores(0.5, "softmax(%s) {axes=(2,)}"),
        f"""
        {X}
        %t = dimshuffle(%x) {{perm=(0, 2, 1)}} : f32[3,5,2]
        %s = mat_mul(%x, %t) {{epilogue=tanh(mul(x0, 0.125))}} : f32[3,2,2]
        %y = softmax(%s) {{axes=(2,)}} : f32[3,2,2]
        output 'y' = %y
        """,
    )


def test_other_products_and_factors_far_from_one_keep_their_scales():
    assert_keeps(FoldScoreScales(), scaled_scores(0.5, "elementwise(%s) {formula=neg(x0)}"))
    tiny = scaled_scores(1e-5, "softmax(%s) {axes=(2,)}").replace("4.0", "1000.0")
    assert_keeps(FoldScoreScales(), tiny)


def moved_dense(bias):
    return f"""
        {X}
        %a = input() {{name='a'}} : f32[6,1]
        %w = constant() {{values=(1.0, 2.0, 3.0, 4.0, 5.0)}} : f32[1,5]
        %b = constant() {{values=(5.0, 4.0, 3.0, 2.0, 1.0{bias}
        %d = mat_mul(%a, %w, %b) {{epilogue=add(x0, x1)}} : f32[6,5]
        %r = reshape(%d) {{shape=(2, 3, 5)}} : f32[2,3,5]
        %t = dimshuffle(%r) {{perm=(1, 0, 2)}} : f32[3,2,5]
        %y = elementwise(%x, %t) {{formula=sub(x0, x1)}} : f32[3,2,5]
        output 'y' = %y
        """


def test_a_residual_joins_a_dense_layer_whose_rows_were_moved():
    assert_rewrites(
        FuseMovedEpilogues(),
        moved_dense(")} : f32[1,5]"),
        f"""
        {X}
        %a = input() {{name='a'}} : f32[6,1]
        %r = reshape(%a) {{shape=(2, 3, 1)}} : f32[2,3,1]
        %t = dimshuffle(%r) {{perm=(1, 0, 2)}} : f32[3,2,1]
        %w = constant() {{values=(1.0, 2.0, 3.0, 4.0, 5.0)}} : f32[1,1,5]
        %b = constant() {{values=(5.0, 4.0, 3.0, 2.0, 1.0)}} : f32[1,1,5]
        %y = mat_mul(%t, %w, %b, %x) {{epilogue=sub(x2, add(x0, x1))}} : f32[3,2,5]
        output 'y' = %y
        """,
    )


def test_a_dense_layer_with_a_bias_for_each_row_keeps_its_rows():
    assert_keeps(FuseMovedEpilogues(), moved_dense(", 0.0)} : f32[6,1]"))
