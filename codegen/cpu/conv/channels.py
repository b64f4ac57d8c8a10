"""How a convolution's groups of channels fall into panels and vectors."""

from layoutc.codegen.common.conv.problem import ConvProblem
from layoutc.codegen.tir.strides import Strides
from layoutc.ir import TensorType


def panel_width(conv: ConvProblem, tile_n: int) -> int:
    """The filters that are packed side by side. A panel never spans two groups."""
    fills_panels = conv.groups == 1 or conv.group_outputs % tile_n == 0
    return tile_n if fills_panels else conv.group_outputs


def has_vectors(images: TensorType, group_channels: int) -> bool:
    """Whether a group's channels lie in whole vectors."""
    return Strides.of(images).is_contiguous(1) and group_channels % images.layout.block(1) == 0


def stores_vectors(conv: ConvProblem, result: TensorType) -> bool:
    """Whether a tile's vectors are vectors of the result too."""
    if conv.groups == 1:
        return Strides.of(result).is_contiguous(1)
    return has_vectors(result, conv.group_outputs)
