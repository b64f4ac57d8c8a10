"""Passes: each takes a graph and returns one that computes the same."""

from layoutc.passes.absorb_dimshuffles import AbsorbDimshuffles
from layoutc.passes.common_subexpressions import ShareCommonSubexpressions
from layoutc.passes.dead_code import RemoveDeadCode
from layoutc.passes.expand_gradients import ExpandGradients
from layoutc.passes.fold_batchnorm import FoldBatchNorm
from layoutc.passes.fold_constants import FoldConstants
from layoutc.passes.fold_padding import FoldPadding
from layoutc.passes.fuse_elementwise import FuseElementwise
from layoutc.passes.fuse_epilogues import FuseEpilogues
from layoutc.passes.fuse_statistics import FuseStatistics
from layoutc.passes.pipeline import Pipeline
from layoutc.passes.rewriter import Pass, Rewriter, Rule
from layoutc.passes.selection import Select
from layoutc.passes.separate_pools import SeparatePools
from layoutc.passes.simplify import Simplify
from layoutc.passes.sink_dimshuffles import SinkDimshuffles
from layoutc.passes.standard import STANDARD
from layoutc.passes.store_halves import StoreHalves
from layoutc.passes.widen_halves import WidenHalves

__all__ = [
    "STANDARD",
    "AbsorbDimshuffles",
    "ExpandGradients",
    "FoldBatchNorm",
    "FoldConstants",
    "FoldPadding",
    "FuseElementwise",
    "FuseEpilogues",
    "FuseStatistics",
    "Pass",
    "Pipeline",
    "RemoveDeadCode",
    "Rewriter",
    "Rule",
    "Select",
    "SeparatePools",
    "ShareCommonSubexpressions",
    "Simplify",
    "SinkDimshuffles",
    "StoreHalves",
    "WidenHalves",
]
