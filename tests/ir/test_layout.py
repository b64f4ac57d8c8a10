import itertools

import numpy as np
import pytest

from layoutc.codegen.tir.strides import Strides, mergeable_axes, same_memory
from layoutc.ir import DType, Layout, TensorType

NAMES = ["NCHW", "NHWC", "CHWN", "NCHW8c", "NHWC4c2n"]


def tensor(shape, name):
    return TensorType(DType.f32, shape, Layout.parse(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_parses_and_prints_back(name):
    assert str(Layout.parse(name)) == name


def test_a_blocked_axis_is_padded_with_zeros():
    packed = Layout.parse("NCW4c").pack(np.arange(1, 11).reshape(1, 5, 2))
    assert packed.tolist() == [[[[1, 3, 5, 7], [2, 4, 6, 8]], [[9, 0, 0, 0], [10, 0, 0, 0]]]]


@pytest.mark.parametrize("name", NAMES)
def test_kernels_find_elements_where_packing_puts_them(name):
    array = np.arange(3 * 11 * 2 * 5).reshape(3, 11, 2, 5)
    memory, strides = Layout.parse(name).pack(array).ravel(), Strides.of(tensor(array.shape, name))
    assert all(memory[strides.offset(at)] == array[at] for at in np.ndindex(array.shape))


@pytest.mark.parametrize("name", NAMES)
def test_a_transposed_layout_holds_the_transposed_tensor_in_the_same_memory(name):
    array, layout = np.arange(3 * 11 * 2 * 5).reshape(3, 11, 2, 5), Layout.parse(name)
    for perm in itertools.permutations(range(4)):
        moved = layout.transposed(perm).pack(array.transpose(perm))
        assert np.array_equal(moved, layout.pack(array))


def test_layouts_coincide_where_they_differ_only_in_axes_of_size_one():
    assert same_memory(tensor((1, 8, 5, 5), "NCHW"), tensor((1, 8, 5, 5), "CHWN"))
    assert same_memory(tensor((1, 8, 5, 5), "NHWC"), tensor((1, 8, 5, 5), "NCHW8c"))
    assert not same_memory(tensor((2, 8, 5, 5), "NCHW"), tensor((2, 8, 5, 5), "CHWN"))
    assert not same_memory(tensor((1, 7, 5, 5), "NHWC"), tensor((1, 7, 5, 5), "NCHW8c"))


@pytest.mark.parametrize(("channels", "groups"), [(32, [[0, 1, 2, 3]]), (24, [[0], [1, 2, 3]])])
def test_axes_are_not_merged_across_padding(channels, groups):
    shape = 3, channels, 1, 1
    assert mergeable_axes([tensor(shape, "NCHW16c")], tensor(shape, "NCHW")) == groups
