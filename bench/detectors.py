"""torchvision's detectors, exported unedited with their NMS.

    python bench/detectors.py FOLDER [NAME ...]

It needs torch and torchvision, and not layoutc. The weights are seeded, and scaled on `image` so
that activations keep a unit variance and the detections are many and distinct.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZES = {
    "ssdlite320_mobilenet_v3_large": (320, 320),
    "fasterrcnn_mobilenet_v3_large_320_fpn": (240, 320),
    "fasterrcnn_resnet50_fpn": (480, 640),
}

# The standard deviation that the results of each head are given, by a part of its name.
_SPREADS = {
    "classification_head": 2.0,
    "regression_head": 1.0,
    "cls_logits": 1.5,
    "cls_score": 2.0,
    "rpn.head.bbox_pred": 0.3,
    "box_predictor.bbox_pred": 1.0,
}


def image(name: str, seed: int = 0) -> NDArray[np.float32]:
    """Rectangles of many colours under a little noise, as (1, 3, height, width) in 0 to 1."""
    random, (height, width) = np.random.default_rng(seed), SIZES[name]
    pixels = np.full((1, 3, height, width), 0.5)
    for _ in range(60):
        top, left = random.integers(height), random.integers(width)
        rows, columns = random.integers(8, height // 3), random.integers(8, width // 3)
        pixels[0, :, top : top + rows, left : left + columns] = random.random((3, 1, 1))
    return np.asarray(0.9 * pixels + 0.1 * random.random(pixels.shape), np.float32)


def export(name: str, folder: Path) -> Path:
    import torch
    from torchvision.models import detection

    torch.manual_seed(0)
    model = getattr(detection, name)(weights=None, weights_backbone=None).eval()
    images, path = torch.from_numpy(image(name)), folder / f"{name}.onnx"
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        _calibrate(model, images)
        torch.onnx.export(
            model,
            (images,),
            path,
            input_names=["images"],
            output_names=list(model(images)[0]),
            opset_version=17,
            dynamo=False,
        )
    return path


def _calibrate(model: Any, images: Any) -> None:
    """Scale each layer, in the order that they run, so that its results have a set spread."""
    from torch import nn

    def rescale(layer: Any, inputs: Any, result: Any) -> Any:
        factor = spreads[layer] / result.std()
        for parameter in layer.parameters():
            parameter.mul_(factor)
        hooks.pop(layer).remove()
        return result * factor

    spreads, hooks = {}, {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            spreads[layer] = next((x for part, x in _SPREADS.items() if part in name), 1.0)
            hooks[layer] = layer.register_forward_hook(rescale)
        elif isinstance(layer, nn.BatchNorm2d):  # or the exporter would share their constants
            layer.weight.uniform_(0.8, 1.2)
            layer.bias.normal_(0, 0.1)
    model(images)


if __name__ == "__main__":
    for chosen in sys.argv[2:] or SIZES:
        print(export(chosen, Path(sys.argv[1])))
