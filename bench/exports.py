"""Networks as PyTorch exports them from Hugging Face's `transformers`."""

import io
import warnings
from typing import Any

import onnx

MINILM = "all-MiniLM-L6-v2"
_IMAGES = 4, 3, 224, 224


def classifier(name: str) -> Any:
    """With seeded weights, and 1,000 classes."""
    import torch
    import transformers

    b0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "image_size": 224}
    config = {
        "MobileNetV2": transformers.MobileNetV2Config(num_labels=1000),
        "EfficientNet-B0": transformers.EfficientNetConfig(num_labels=1000, **b0),
        "ConvNeXt-T": transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5),
        "ViT-B/16": transformers.ViTConfig(num_labels=1000),
    }[name]
    torch.manual_seed(0)
    return calibrated(transformers.AutoModelForImageClassification.from_config(config))


def calibrated(module: Any) -> Any:
    """Untrained weights let the signal die out, unless batchnorm has seen some data."""
    import torch

    for layer in module.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        module(torch.randn(_IMAGES))
    return module.eval()


def exported_classifier(name: str) -> onnx.ModelProto:
    import torch

    module = classifier(name)
    if name == "EfficientNet-B0":  # its own pool is 1,280 wide, which OpenVINO and MNN cannot take
        module.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    file: Any = io.BytesIO()
    image = torch.zeros(1, *_IMAGES[1:])
    with warnings.catch_warnings(action="ignore"):  # the tracer's, about checks of shapes
        torch.onnx.export(module, (image,), file, input_names=["x"], opset_version=17, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def minilm(tokens: int | None = None) -> onnx.ModelProto:
    """The published export, with trained weights: for one sequence of `tokens`, or for any."""
    from huggingface_hub import hf_hub_download
    from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

    model = onnx.load(hf_hub_download(f"Xenova/{MINILM}", "onnx/model.onnx"))
    if tokens:
        make_dim_param_fixed(model.graph, "batch_size", 1)
        make_dim_param_fixed(model.graph, "sequence_length", tokens)
    return model
