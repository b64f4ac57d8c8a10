"""Converters for SegNet's layers."""

from layoutc.building.unpooling import max_unpool
from layoutc.frontends.caffe.layer import CaffeLayer, converts, require_images
from layoutc.frontends.caffe.weights import Blob
from layoutc.ir import Shape, Value, require
from layoutc.protos import Proto, enum_name


def upsample_by_mask(layer: CaffeLayer) -> Value:
    """Each value goes where a max pooling's mask says, and the rest is 0."""
    net, (data, mask) = layer.net, layer.take(2)
    for bottom in data, mask:
        require_images(bottom)
    for own, other in zip(data.shape, mask.shape, strict=True):
        net.expect(own, "==", other, f"its mask has shape {mask.shape}, not {data.shape}")
    size = _upsampled(layer.proto.upsample_param, data.shape[2:])
    return max_unpool(net, data, mask, (*data.shape[:2], *size), axis=2)


def _upsampled(param: Proto, extents: Shape) -> Shape:
    if param.HasField("upsample_h") or param.HasField("upsample_w"):
        require(min(param.upsample_h, param.upsample_w) > 0, "it needs upsample_h and upsample_w")
        return param.upsample_h, param.upsample_w
    is_split = param.HasField("scale_h") or param.HasField("scale_w")
    require(not (is_split and param.HasField("scale")), "it has scale, and scale_h or scale_w too")
    scale = param.scale if param.HasField("scale") else 2
    scales = (param.scale_h, param.scale_w) if is_split else (scale, scale)
    require(all(x >= 1 and x % 1 == 0 for x in scales), "its scales must be whole numbers")
    cuts = int(param.pad_out_h), int(param.pad_out_w)
    require(
        all(x == 2 for x, cut in zip(scales, cuts, strict=True) if cut), "pad_out needs scale 2"
    )
    return tuple(n * int(x) - cut for n, x, cut in zip(extents, scales, cuts, strict=True))


@converts("BN")
def folded_batchnorm(layer: CaffeLayer) -> Value:
    """Other forks have a layer of this name with other blobs, and no `bn_mode`."""
    net, data = layer.net, layer.bottom()
    require_images(data)
    is_folded = enum_name(layer.proto.bn_param, "bn_mode") == "INFERENCE"
    require(is_folded, "only SegNet's, with bn_mode: INFERENCE, is supported")
    shape = (1, data.shape[1], 1, 1)
    factors, offsets = layer.weights(Blob.factors(shape), Blob.offsets(shape))
    return net.map(lambda x, factor, offset: x * factor + offset, data, factors, offsets)
