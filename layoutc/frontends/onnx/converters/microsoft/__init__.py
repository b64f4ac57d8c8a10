"""The ops that onnxruntime's optimisers and Optimum leave in files, as its CPU kernels do them."""

from layoutc.frontends.onnx.converters.microsoft import (  # noqa: F401
    attention,
    block_quantised,
    fused,
    group_query,
    normalisation,
    qlinear,
    rotary,
)
