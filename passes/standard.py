"""The pipeline that runs unless a user gives another."""

from layoutc.passes.absorb_dimshuffles import AbsorbDimshuffles
from layoutc.passes.common_subexpressions import ShareCommonSubexpressions
from layoutc.passes.dead_code import RemoveDeadCode
from layoutc.passes.fold_batchnorm import FoldBatchNorm
from layoutc.passes.fold_constants import FoldConstants
from layoutc.passes.fold_padding import FoldPadding
from layoutc.passes.fuse_elementwise import FuseElementwise
from layoutc.passes.fuse_epilogues import FuseEpilogues
from layoutc.passes.fuse_statistics import FuseStatistics
from layoutc.passes.pipeline import Pipeline
from layoutc.passes.quantisation.cancel import CancelQuantisation
from layoutc.passes.quantisation.multiply_integers import MultiplyIntegers
from layoutc.passes.quantisation.multiply_signs import MultiplySigns
from layoutc.passes.quantisation.narrow_weights import KeepWeightLevels
from layoutc.passes.quantisation.requantise import FoldRequantisation
from layoutc.passes.separate_pools import SeparatePools
from layoutc.passes.simplify import Simplify
from layoutc.passes.sink_dimshuffles import SinkDimshuffles
from layoutc.passes.widen_halves import WidenHalves

_TIDY = FoldConstants(), Simplify(), ShareCommonSubexpressions()
# These come before constants are folded, which would turn quantised weights into floats.
TO_INTEGERS = CancelQuantisation(), MultiplyIntegers(), FoldRequantisation()

STANDARD = Pipeline().then(
    RemoveDeadCode(),
    WidenHalves(),
    *TO_INTEGERS,
    KeepWeightLevels(),
    MultiplySigns(),
    *_TIDY,
    SinkDimshuffles(),
    *_TIDY,
    AbsorbDimshuffles(),
    SeparatePools(),
    FoldPadding(),
    FoldBatchNorm(),
    FuseElementwise(),
    FuseEpilogues(),
    FuseStatistics(),
)

# A pass that is given alone runs before this one: the graph is tidy, and nothing is fused yet.
FIRST_FUSION = "fold-padding"
