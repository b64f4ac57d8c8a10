"""Rewriting the older syntaxes, V0 and V1, and Caffe con Troll's, as plain V2."""

from layoutc.errors import ModelError
from layoutc.frontends.caffe.schema import V1_TYPES, LayerProto
from layoutc.protos import Proto, enum_name, is_repeated

# Each V0 type's V2 name, and the block that its settings move to.
_V0_TYPES = {
    "accuracy": ("Accuracy", None),
    "bnll": ("BNLL", None),
    "concat": ("Concat", "concat_param"),
    "conv": ("Convolution", "convolution_param"),
    "data": ("Data", "data_param"),
    "dropout": ("Dropout", "dropout_param"),
    "euclidean_loss": ("EuclideanLoss", None),
    "flatten": ("Flatten", None),
    "hdf5_data": ("HDF5Data", "hdf5_data_param"),
    "hdf5_output": ("HDF5Output", None),
    "im2col": ("Im2col", "convolution_param"),
    "images": ("ImageData", "image_data_param"),
    "infogain_loss": ("InfogainLoss", "infogain_loss_param"),
    "innerproduct": ("InnerProduct", "inner_product_param"),
    "lrn": ("LRN", "lrn_param"),
    "multinomial_logistic_loss": ("MultinomialLogisticLoss", None),
    "padding": ("padding", "pooling_param"),  # holds the pad until the layer is folded away
    "pool": ("Pooling", "pooling_param"),
    "relu": ("ReLU", None),
    "sigmoid": ("Sigmoid", None),
    "softmax": ("Softmax", None),
    "softmax_loss": ("SoftmaxWithLoss", None),
    "split": ("Split", None),
    "tanh": ("TanH", None),
    "window_data": ("WindowData", "window_data_param"),
}
_V0_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgraded(net: Proto) -> Proto:
    """The same net, changed in place, with only `layer` entries: its inputs are layers too."""
    if net.layer and net.layers:
        raise ModelError(
            f"{net.layers[0].found_at}: the net mixes 'layers' (V1) with 'layer' (V2). Use one."
        )
    net.layer.extend(_without_padding_layers([_from_v1(old) for old in net.layers]))
    net.ClearField("layers")
    if net.input or net.input_dim or net.input_shape:
        net.layer.insert(0, _input_layer(net))
    for name in ("input", "input_dim", "input_shape"):
        net.ClearField(name)
    for layer in net.layer:
        _move_multipliers(layer)
        _move_transform(layer)
    return net


def _from_v1(old: Proto) -> Proto:
    layer = LayerProto()
    for field, value in old.ListFields():
        if field.name not in ("layer", "type", "param", "blob_share_mode"):
            _assign(layer, field.name, value)
    _set_on_params(layer, "name", old.param)
    _set_on_params(layer, "share_mode", old.blob_share_mode)
    if old.HasField("layer"):
        _merge_v0(old.layer, layer)
    elif old.type:
        _, layer.type = V1_TYPES[enum_name(old, "type")]
    else:
        layer.type = next((f.value for f in old.unknown_fields if f.path == "type"), "")
    return layer


def _merge_v0(old: Proto, layer: Proto) -> None:
    layer.type, block = _V0_TYPES.get(old.type, (old.type, None))
    for field, value in old.ListFields():
        name = _V0_RENAMED.get(field.name, field.name.removeprefix("det_"))
        if name == "type":
            continue
        if hasattr(layer, name):
            _assign(layer, name, value)
        elif block and hasattr(getattr(layer, block), name):
            _assign(getattr(layer, block), name, value)
        else:
            layer.unknown_fields.add(path=field.name, found_at=layer.found_at)


def _without_padding_layers(layers: list[Proto]) -> list[Proto]:
    """V0 pads in a layer of its own, which becomes the `pad` of the layers that read it."""
    paddings: dict[str, Proto] = {}
    for layer in layers:
        for position, bottom in enumerate(layer.bottom):
            if (padding := paddings.get(bottom)) is None:
                continue
            if layer.type not in ("Convolution", "Pooling") or len(padding.bottom) != 1:
                raise ModelError(
                    f"{padding.found_at}: padding layer {padding.name!r} must have one bottom, "
                    "and feed only convolution and pooling layers"
                )
            block = layer.pooling_param if layer.type == "Pooling" else layer.convolution_param
            block.ClearField("pad")
            _assign(block, "pad", padding.pooling_param.pad)
            layer.bottom[position] = padding.bottom[0]
            layer.unknown_fields.extend(padding.unknown_fields)
        for top in layer.top:
            paddings[top] = layer if layer.type == "padding" else None
    return [layer for layer in layers if layer.type != "padding"]


def _input_layer(net: Proto) -> Proto:
    layer = LayerProto(name="input", type="Input", top=net.input, found_at=net.found_at)
    shapes = layer.input_param.shape
    shapes.extend(net.input_shape)
    for start in range(0, len(net.input_dim), 4):
        shapes.add(dim=net.input_dim[start : start + 4])
    if len(net.input_dim) % 4 or len(shapes) not in (0, len(net.input)):
        raise ModelError(
            f"{net.found_at}: each 'input' needs four 'input_dim' or one 'input_shape', but "
            f"{len(net.input)} have {len(net.input_dim)} and {len(net.input_shape)}"
        )
    return layer


def _move_multipliers(layer: Proto) -> None:
    for old, new in (("blobs_lr", "lr_mult"), ("weight_decay", "decay_mult")):
        _set_on_params(layer, new, getattr(layer, old))
        layer.ClearField(old)


def _move_transform(layer: Proto) -> None:
    for block in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if block.HasField(name):
                setattr(layer.transform_param, name, getattr(block, name))
                block.ClearField(name)


def _set_on_params(layer: Proto, name: str, values: Proto) -> None:
    for position, value in enumerate(values):
        if position == len(layer.param):
            layer.param.add()
        setattr(layer.param[position], name, value)


def _assign(message: Proto, name: str, value: Proto) -> None:
    if is_repeated(message, name):
        getattr(message, name).extend([value] if isinstance(value, int) else value)
    elif message.DESCRIPTOR.fields_by_name[name].message_type:
        getattr(message, name).CopyFrom(value)
    else:
        setattr(message, name, value)
