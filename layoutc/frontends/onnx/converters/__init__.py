"""One module for each family of ops. Importing it registers its converters."""

from layoutc.frontends.onnx.converters import (  # noqa: F401
    arithmetic,
    constants,
    grid_sample,
    indexing,
    movement,
    normalisation,
    products,
    recurrent,
    reductions,
    resize,
    windows,
)
