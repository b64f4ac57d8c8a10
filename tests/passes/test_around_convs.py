"""The CPU's passes that leave a conv less to read."""

import numpy as np
import pytest

from bench.writer import OnnxWriter
from layoutc.passes.absorb_space_to_depth import AbsorbSpaceToDepth
from layoutc.passes.pool_first import PoolFirst
from tests.passes.checks import assert_keeps, assert_rewrites
from tests.support import assert_matches_onnxruntime, normal

X = "%x = input() {name='x'} : f32[1,2,6]"
W = "%w = constant() {values=(1.0, 2.0, 3.0, 4.0)} : f32[2,2,1]"
PLAIN = "strides=(1,), pads=((0, 0),), dilations=(1,)"
NO_PADS = "((0, 0), (0, 0), (0, 0))"


def pool(kind="mean", pads=NO_PADS):
    sizes = "sizes=(1, 1, 2), strides=(1, 1, 2), dilations=(1, 1, 1)"
    return f"{{kind={kind!r}, {sizes}, pads={pads}, counted={pads}}}"


def pooled(epilogue="add(x0, x1)", attributes=None, width=3):
    return f"""
        {X}
        {W}
        %b = constant() {{values=(1.0, -2.0)}} : f32[1,2,1]
        %c = conv(%x, %w, %b) {{epilogue={epilogue}, {PLAIN}}} : f32[1,2,6]
        %y = pool(%c) {attributes or pool()} : f32[1,2,{width}]
        output 'y' = %y
        """


def test_a_mean_is_taken_before_a_pointwise_conv():
    assert_rewrites(
        PoolFirst(),
        pooled(),
        f"""
        {X}
        {W}
        %b = constant() {{values=(1.0, -2.0)}} : f32[1,2,1]
        %p = pool(%x) {pool()} : f32[1,2,3]
        %y = conv(%p, %w, %b) {{epilogue=add(x0, x1), {PLAIN}}} : f32[1,2,3]
        output 'y' = %y
        """,
    )


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(pooled(epilogue="max(add(x0, x1), 0.0)"), id="ReLU"),
        pytest.param(pooled(attributes=pool("max")), id="maximum"),
        pytest.param(pooled(attributes=pool(pads="((0, 0), (0, 0), (1, 1))"), width=4), id="pads"),
    ],
)
def test_a_pool_stays_after_what_it_does_not_commute_with(text):
    assert_keeps(PoolFirst(), text)


def phases(first, second):
    return f"""
        %x = input() {{name='x'}} : f32[1,1,6]
        %w = constant() {{values=(1.0, 2.0, 3.0, 4.0)}} : f32[1,2,2]
        %a = slice(%x) {{starts=(0, 0, {first}), steps=(1, 1, 2), shape=(1, 1, 3)}} : f32[1,1,3]
        %b = slice(%x) {{starts=(0, 0, {second}), steps=(1, 1, 2), shape=(1, 1, 3)}} : f32[1,1,3]
        %s = concat(%a, %b) {{axis=1}} : f32[1,2,3]
        %y = conv(%s, %w) {{strides=(1,), pads=((1, 0),), dilations=(1,)}} : f32[1,1,3]
        output 'y' = %y
        """


def test_stacked_phases_become_a_stride():
    assert_rewrites(
        AbsorbSpaceToDepth(),
        phases(1, 0),
        """
        %x = input() {name='x'} : f32[1,1,6]
        %w = constant() {values=(3.0, 1.0, 4.0, 2.0)} : f32[1,1,4]
        %y = conv(%x, %w) {strides=(2,), pads=((2, 0),), dilations=(1,)} : f32[1,1,3]
        output 'y' = %y
        """,
    )


def test_one_phase_twice_is_no_space_to_depth():
    assert_keeps(AbsorbSpaceToDepth(), phases(1, 1))


def test_a_focus_layer_copies_nothing():
    net = OnnxWriter()
    x, ends, axes, steps = net.input("x", [1, 3, 12, 16]), [99, 99], [2, 3], [2, 2]
    corners = [0, 0], [1, 0], [0, 1], [1, 1]
    parts = [net.Slice(x, *np.int64([corner, ends, axes, steps])) for corner in corners]
    y = net.Conv(net.Concat(*parts, axis=1), normal(16, 12, 3, 3), pads=[1] * 4)
    assert "copy" not in assert_matches_onnxruntime(net.model({"y": y})).algorithms
