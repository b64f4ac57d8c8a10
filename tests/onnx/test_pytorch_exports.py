"""Real exports, by the TorchScript exporter and by the dynamo one."""

import pytest

import layoutc
from bench.exports import calibrated, classifier
from bench.peers import OnnxRuntime
from bench.tolerance import relative_error
from tests.support import assert_matches, normal

pytestmark = [pytest.mark.sweep, pytest.mark.xdist_group("large models")]


def unet(torch):
    nn = torch.nn

    def block(inputs, outputs):
        convs = (nn.Conv2d(width, outputs, 3, padding=1) for width in (inputs, outputs))
        return nn.Sequential(*(x for c in convs for x in (c, nn.BatchNorm2d(outputs), nn.ReLU())))

    class Level(nn.Module):
        def __init__(self, width, depth):
            super().__init__()
            inner = [Level(2 * width, depth - 1)] if depth > 1 else []
            up = [nn.ConvTranspose2d(2 * width, width, 2, 2)]
            if depth % 2:
                up = [nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(2 * width, width, 1)]
            self.detour = nn.Sequential(nn.MaxPool2d(2), block(width, 2 * width), *inner, *up)
            self.merge = block(2 * width, width)

        def forward(self, x):
            return self.merge(torch.cat([x, self.detour(x)], 1))

    return nn.Sequential(block(3, 16), Level(16, depth=4), nn.Conv2d(16, 2, 1))


def network(name, torch, transformers):
    if name == "U-Net":
        return calibrated(unet(torch))
    if name == "DINOv2":
        return transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return classifier(name)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize(
    "name", ["MobileNetV2", "EfficientNet-B0", "ConvNeXt-T", "U-Net", "DINOv2"]
)
def test_an_export_matches(name, dynamo, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    module = network(name, torch, transformers).eval()
    x, path = normal(1, 3, 224, 224), tmp_path / "model.onnx"
    torch.onnx.export(module.eval(), (torch.from_numpy(x),), path, input_names=["x"], dynamo=dynamo)

    peer = OnnxRuntime(path)
    expected, other = peer.run({"x": x}), peer.run({"x": normal(*x.shape, seed=1)})
    assert all(relative_error(other[key], expected[key]) > 0.01 for key in expected)
    assert_matches(layoutc.compile(path).run({"x": x}), expected)
