import pytest

from layoutc.ir import DType
from layoutc.passes import (
    FoldConstants,
    RemoveDeadCode,
    SeparatePools,
    ShareCommonSubexpressions,
    Simplify,
    StoreHalves,
    WidenHalves,
)
from tests.passes.checks import assert_keeps, assert_rewrites

X = "%x = input() {name='x'} : f32[2,3]"


def test_constants_fold_through_chains():
    assert_rewrites(
        FoldConstants(),
        """
        %a = constant() {values=(1.0, 2.0, 3.0, 4.0)} : f32[2,2]
        %b = dimshuffle(%a) {perm=(1, 0)} : f32[2,2]
        %c = elementwise(%a, %b) {formula=sub(x0, x1)} : f32[2,2]
        output 'y' = %c
        """,
        """
        %c = constant() {values=(0.0, -1.0, 1.0, 0.0)} : f32[2,2]
        output 'y' = %c
        """,
    )


def test_a_node_that_reads_an_input_does_not_fold():
    assert_keeps(
        FoldConstants(),
        f"""
        {X}
        %a = constant() {{values=(1.0, 2.0)}} : f32[2,1]
        %y = elementwise(%x, %a) {{formula=add(x0, x1)}} : f32[2,3]
        output 'y' = %y
        """,
    )


def test_dead_code_goes_but_an_unused_input_stays():
    kept = f"""
        {X}
        %unused = input() {{name='unused'}} : f32[1]
        %y = reshape(%x) {{shape=(6,)}} : f32[6]
        output 'y' = %y
        """
    dead = "%a = softmax(%y) {axes=(0,)} : f32[6]\n%b = softmax(%a) {axes=(0,)} : f32[6]"
    assert_rewrites(RemoveDeadCode(), kept + dead, kept)
    assert_keeps(RemoveDeadCode(), kept)


def test_equal_nodes_on_equal_constants_are_shared():
    assert_rewrites(
        ShareCommonSubexpressions(),
        f"""
        {X}
        %a = constant() {{values=(1.0, 2.0)}} : f32[2,1]
        %b = constant() {{values=(1.0, 2.0)}} : f32[2,1]
        %y = elementwise(%x, %a) {{formula=add(x0, x1)}} : f32[2,3]
        %z = elementwise(%x, %b) {{formula=add(x0, x1)}} : f32[2,3]
        output 'y' = %y
        output 'z' = %z
        """,
        f"""
        {X}
        %a = constant() {{values=(1.0, 2.0)}} : f32[2,1]
        %y = elementwise(%x, %a) {{formula=add(x0, x1)}} : f32[2,3]
        output 'y' = %y
        output 'z' = %y
        """,
    )


def test_other_attributes_or_shapes_are_not_shared():
    assert_keeps(
        ShareCommonSubexpressions(),
        f"""
        {X}
        %a = constant() {{values=(1.0, 2.0)}} : f32[2,1]
        %b = constant() {{values=(1.0, 2.0)}} : f32[1,2]
        %y = softmax(%x) {{axes=(0,)}} : f32[2,3]
        %z = softmax(%x) {{axes=(1,)}} : f32[2,3]
        output 'a' = %a
        output 'b' = %b
        output 'y' = %y
        output 'z' = %z
        """,
    )


def test_nodes_that_change_nothing_go():
    assert_rewrites(
        Simplify(),
        f"""
        {X}
        %a = reshape(%x) {{shape=(6,)}} : f32[6]
        %b = reshape(%a) {{shape=(2, 3)}} : f32[2,3]
        %c = pad(%b) {{pads=((0, 0), (0, 0))}} : f32[2,3]
        %d = concat(%c) {{axis=0}} : f32[2,3]
        output 'y' = %d
        """,
        f"{X}\noutput 'y' = %x",
    )


def test_a_reversal_is_not_taken_for_a_whole_slice():
    assert_keeps(
        Simplify(),
        f"""
        {X}
        %y = slice(%x) {{starts=(0, 2), steps=(1, -1), shape=(2, 3)}} : f32[2,3]
        output 'y' = %y
        """,
    )


def test_slices_join_and_a_broadcast_before_arithmetic_goes():
    assert_rewrites(
        Simplify(),
        f"""
        {X}
        %a = slice(%x) {{starts=(0, 2), steps=(1, -1), shape=(2, 3)}} : f32[2,3]
        %b = slice(%a) {{starts=(1, 0), steps=(1, 2), shape=(1, 2)}} : f32[1,2]
        %v = input() {{name='v'}} : f32[2,1]
        %w = slice(%v) {{starts=(0, 0), steps=(1, 0), shape=(2, 3)}} : f32[2,3]
        %z = elementwise(%x, %w) {{formula=mul(x0, x1)}} : f32[2,3]
        output 'y' = %b
        output 'z' = %z
        """,
        f"""
        {X}
        %b = slice(%x) {{starts=(1, 2), steps=(1, -2), shape=(1, 2)}} : f32[1,2]
        %v = input() {{name='v'}} : f32[2,1]
        %z = elementwise(%x, %v) {{formula=mul(x0, x1)}} : f32[2,3]
        output 'y' = %b
        output 'z' = %z
        """,
    )


def test_halves_are_widened_between_input_and_output():
    assert_rewrites(
        WidenHalves(),
        """
        %x = input() {name='x'} : f16[4]
        %a = reduce(%x) {axes=(0,), kind='max'} : f16[1]
        %y = elementwise(%a) {formula=neg(x0)} : f16[1]
        output 'y' = %y
        """,
        """
        %x = input() {name='x'} : f16[4]
        %w = elementwise(%x) {formula=f32(x0)} : f32[4]
        %a = reduce(%w) {axes=(0,), kind='max'} : f32[1]
        %b = elementwise(%a) {formula=neg(x0)} : f32[1]
        %y = elementwise(%b) {formula=f16(x0)} : f16[1]
        output 'y' = %y
        """,
    )


def test_other_types_are_not_widened():
    assert_keeps(
        WidenHalves(), f"{X}\n%y = elementwise(%x) {{formula=i8(x0)}} : i8[2,3]\noutput 'y' = %y"
    )


def pool(kind, sizes, stride=1):
    pads = tuple((size // 2,) * 2 for size in sizes)
    strides = tuple(stride if size > 1 else 1 for size in sizes)
    fields = f"{sizes=}, {strides=}, dilations=(1, 1), {pads=}, counted=((0, 0), (0, 0))"
    return f"{{{kind=}, {fields}}}"


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_a_large_window_is_pooled_one_axis_at_a_time(kind):
    assert_rewrites(
        SeparatePools(),
        f"""
        %x = input() {{name='x'}} : f32[9,8]
        %y = pool(%x) {pool(kind, (5, 7))} : f32[9,8]
        output 'y' = %y
        """,
        f"""
        %x = input() {{name='x'}} : f32[9,8]
        %a = pool(%x) {pool(kind, (5, 1))} : f32[9,8]
        %y = pool(%a) {pool(kind, (1, 7))} : f32[9,8]
        output 'y' = %y
        """,
    )


def test_windows_that_hardly_overlap_stay_whole():
    assert_keeps(
        SeparatePools(),
        f"""
        %x = input() {{name='x'}} : f32[9,8]
        %y = pool(%x) {pool("max", (5, 5), stride=4)} : f32[3,2]
        output 'y' = %y
        """,
    )


def test_what_only_products_read_is_stored_in_float16():
    assert_rewrites(
        StoreHalves(),
        f"""
        {X}
        %w = constant() {{values=(1.0, 2.0, 3.0)}} : f32[3,1]
        %a = elementwise(%x) {{formula=floor(x0)}} : f32[2,3]
        %b = mat_mul(%a, %w) : f32[2,1]
        %y = softmax(%b) {{axes=(0,)}} : f32[2,1]
        output 'y' = %y
        """,
        f"""
        {X}
        %w = constant() {{values=(1.0, 2.0, 3.0)}} : f32[3,1]
        %a = elementwise(%x) {{formula=f16(floor(x0))}} : f16[2,3]
        %h = elementwise(%w) {{formula=f16(x0)}} : f16[3,1]
        %b = mat_mul(%a, %h) {{mixed=True}} : f32[2,1]
        %y = softmax(%b) {{axes=(0,)}} : f32[2,1]
        output 'y' = %y
        """,
    )


def test_bfloat16_holds_weights_that_float16_cannot():
    assert_rewrites(
        StoreHalves(DType.bf16),
        f"""
        {X}
        %w = constant() {{values=(1.0, 2.0, 131072.0)}} : f32[3,1]
        %y = mat_mul(%x, %w) : f32[2,1]
        output 'y' = %y
        """,
        f"""
        {X}
        %w = constant() {{values=(1.0, 2.0, 131072.0)}} : f32[3,1]
        %h = elementwise(%w) {{formula=bf16(x0)}} : bf16[3,1]
        %y = mat_mul(%x, %h) {{mixed='bf16'}} : f32[2,1]
        output 'y' = %y
        """,
    )


def test_weights_beyond_float16_keep_their_layer_in_float32():
    assert_keeps(
        StoreHalves(),
        f"""
        {X}
        %w = constant() {{values=(1.0, 2.0, 70000.0)}} : f32[3,1]
        %y = mat_mul(%x, %w) : f32[2,1]
        output 'y' = %y
        """,
    )
