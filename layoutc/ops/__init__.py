"""The op set. Frontends decompose their layers into it."""

from layoutc.ops.contraction import Contraction
from layoutc.ops.conv import Conv
from layoutc.ops.elementwise import Elementwise
from layoutc.ops.matmul import MatMul
from layoutc.ops.movement import Concat, Dimshuffle, Pad, Reshape, Slice
from layoutc.ops.pool import LRN, Pool
from layoutc.ops.reduce import Moments, Reduce, Softmax
from layoutc.ops.window import Window
from layoutc.ops.winograd import WinogradWeights

__all__ = [
    "LRN",
    "Concat",
    "Contraction",
    "Conv",
    "Dimshuffle",
    "Elementwise",
    "MatMul",
    "Moments",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Slice",
    "Softmax",
    "Window",
    "WinogradWeights",
]
