"""One module for each family of ops. Importing it registers its converters."""

from layoutc.frontends.onnx.converters import (  # noqa: F401
    arithmetic,
    choosing,
    constants,
    detection,
    determinant,
    grid_sample,
    indexing,
    max_pool,
    microsoft,
    movement,
    normalisation,
    patches,
    products,
    random,
    recurrent,
    reductions,
    resize,
    scatter,
    slicing,
    windows,
)
