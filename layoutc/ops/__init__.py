"""The op set. Frontends decompose their layers into it."""

from layoutc.ops.attention import Attention
from layoutc.ops.backward import Detach, FilterGradient, PoolWithPlaces, Sums, Unpool
from layoutc.ops.caches import Overwrite, PrefixMatMul
from layoutc.ops.chain import Chain
from layoutc.ops.contraction import Contraction
from layoutc.ops.control import If, Loop
from layoutc.ops.conv import Conv, Convolution
from layoutc.ops.detection import NonMaxSuppression, RoiAlign
from layoutc.ops.elementwise import Elementwise
from layoutc.ops.fip import FipWeights
from layoutc.ops.indexing import CheckIndex, Gather, Resample
from layoutc.ops.integer import IntegerContraction, IntegerConv, IntegerMatMul
from layoutc.ops.lines import Accumulate, TopK
from layoutc.ops.matmul import MatMul
from layoutc.ops.movement import Concat, Dimshuffle, Pad, Reshape, Slice
from layoutc.ops.narrow_weights import NarrowMatMul
from layoutc.ops.normalisation import Normalisation
from layoutc.ops.partition import Partition
from layoutc.ops.phases import Phases
from layoutc.ops.pool import LRN, Pool
from layoutc.ops.recurrence import Recurrence
from layoutc.ops.reduce import Moments, Reduce, Softmax
from layoutc.ops.scatter import Scatter, ScatterInPlace, ScatterOverFill
from layoutc.ops.sizes import Iota, ReadSize, Sizes
from layoutc.ops.strassen import StrassenWeights
from layoutc.ops.transfer import Transfer
from layoutc.ops.window import Window
from layoutc.ops.winograd import WinogradWeights

__all__ = [
    "LRN",
    "Accumulate",
    "Attention",
    "Chain",
    "CheckIndex",
    "Concat",
    "Contraction",
    "Conv",
    "Convolution",
    "Detach",
    "Dimshuffle",
    "Elementwise",
    "FilterGradient",
    "FipWeights",
    "Gather",
    "If",
    "IntegerContraction",
    "IntegerConv",
    "IntegerMatMul",
    "Iota",
    "Loop",
    "MatMul",
    "Moments",
    "NarrowMatMul",
    "NonMaxSuppression",
    "Normalisation",
    "Overwrite",
    "Pad",
    "Partition",
    "Phases",
    "Pool",
    "PoolWithPlaces",
    "PrefixMatMul",
    "ReadSize",
    "Recurrence",
    "Reduce",
    "Resample",
    "Reshape",
    "RoiAlign",
    "Scatter",
    "ScatterInPlace",
    "ScatterOverFill",
    "Sizes",
    "Slice",
    "Softmax",
    "StrassenWeights",
    "Sums",
    "TopK",
    "Transfer",
    "Unpool",
    "Window",
    "WinogradWeights",
]
