"""Converters for layer normalisations, with the sums and embeddings before them."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

from layoutc.frontends.onnx.converters.microsoft.declaring import declares, restated
from layoutc.frontends.onnx.converters.normalisation import layer_norm, rms_norm
from layoutc.frontends.onnx.layer import OnnxLayer
from layoutc.ir import DType, Value, call, require
from layoutc.ops import Reduce

# onnxruntime writes it into the standard domain, whose later name for it is RMSNormalization.
declares(
    "SimplifiedLayerNormalization", "X scale", domain="", axis=int, epsilon=float, stash_type=int
)(rms_norm)


@declares("SkipLayerNormalization", "input skip gamma beta bias", epsilon=float)
def skip_layer_norm(layer: OnnxLayer) -> Sequence[Value]:
    total = _sum(layer, layer.input(0), layer.optional(4), layer.input(1))
    return [*layer_norm(_normalising(layer, total, layer.input(2), layer.optional(3))), total]


@declares("SkipSimplifiedLayerNormalization", "input skip gamma bias", epsilon=float)
def skip_rms_norm(layer: OnnxLayer) -> Sequence[Value]:
    net = layer.net
    require(not any(layer.proto.output[1:3]), "its outputs mean and inv_std_var are not supported")
    total = _sum(layer, layer.input(0), layer.optional(3), layer.input(1))
    unused = net.constant(0, DType.f32)
    return [rms_norm(_normalising(layer, total, layer.input(2))), unused, unused, total]


@declares(
    "EmbedLayerNormalization",
    "input_ids segment_ids word_embedding position_embedding segment_embedding gamma beta mask "
    "position_ids",
    epsilon=float,
    mask_index_type=int,
)
def embed_layer_norm(layer: OnnxLayer) -> Sequence[Value]:
    net, tokens, places = layer.net, layer.input(0), layer.input(3)
    require(tokens.type.rank == 2, f"input_ids are {tokens.type}, not a matrix")
    if positions := layer.optional(8):
        places = net.take(places, 0, positions)
    else:
        length, most = tokens.shape[1], places.shape[0]
        net.expect(length, "<=", most, f"{length} tokens are more than the {most} positions")
        places = net.narrow(places, 0, 0, length)
    segments = net.take(layer.input(4), 0, ids) if (ids := layer.optional(1)) else None
    total = _sum(layer, net.take(layer.input(2), 0, tokens), places, segments)
    result, *_ = layer_norm(_normalising(layer, total, layer.input(5), layer.input(6)))
    return [result, _unmasked_count(layer, tokens.shape[0]), total]


def _unmasked_count(layer: OnnxLayer, batch: int) -> Value:
    net = layer.net
    if not (mask := layer.optional(7)):
        return net.full((batch,), 0, DType.i32)
    ones = net.cast(net.map(lambda x: call("equal", x, 1), mask), DType.i32)
    return net.reshape(net.add(Reduce((1,), "sum"), ones), (batch,))


def _sum(layer: OnnxLayer, *terms: Value | None) -> Value:
    return reduce(partial(layer.net.map, add), filter(None, terms))


def _normalising(layer: OnnxLayer, *inputs: Value | None) -> OnnxLayer:
    return restated(layer, *inputs, epsilon=layer.attribute("epsilon", 1e-12))
