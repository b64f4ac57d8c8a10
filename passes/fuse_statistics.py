from dataclasses import dataclass

from layoutc.ir import Graph


@dataclass(frozen=True)
class FuseStatistics:
    """Allow a convolution to gather the mean and variance that a batchnorm takes of its result.

    Whether one does is for selection to weigh, so this changes no graph. A pipeline without it
    keeps the two apart.
    """

    def __call__(self, graph: Graph) -> Graph:
        return graph
