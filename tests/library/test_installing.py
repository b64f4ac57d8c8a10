"""The package as users get it, away from the checkout."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from bench.peers import OnnxRuntime
from bench.resnet18 import resnet18, trained_weights
from tests.networks.small import twin
from tests.support import cli

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    done = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "explain" in done.stdout
    assert not any(f"| {name}\n" in done.stderr for name in ("numpy", "onnx", "tvm"))


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in ("wheel", "git")],
)
def venv(request, tmp_path_factory):
    """An environment that has the last commit installed."""
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    package, pip = f"git+{ROOT.as_uri()}", folder / "venv/bin/pip"
    if request.param == "wheel":
        run(pip, "wheel", "--quiet", "--no-deps", package, cwd=folder)
        (package,) = folder.glob("*.whl")
    run(pip, "install", "--quiet", "--no-compile", package, cwd=folder)
    return folder / "venv"


@pytest.mark.sweep
def test_it_installs_and_compiles_outside_the_checkout(tmp_path, venv):
    onnx.save(twin(channels_last=False), tmp_path / "net.onnx")
    for command in ("verify net.onnx", "compile net.onnx", "bench net.so --seconds 0"):
        run(venv / "bin/layoutc", *command.split(), cwd=tmp_path)
    assert list(venv.rglob("layoutc/codegen/cuda/emit/intrinsics.cuh"))
    assert list(venv.rglob("layoutc/runtime/c/cuda/driver.c"))


def write_photos(folder):
    """Parts of a real one. Their sizes round each way, in the resize and in the crop."""
    from matplotlib.cbook import get_sample_data

    folder.mkdir()
    sizes = (512, 600), (500, 375), (333, 500), (512, 341), (400, 536), (134, 100), (512, 257)
    with get_sample_data("grace_hopper.jpg") as file, Image.open(file) as photo:
        for at, size in enumerate(sizes):
            photo.crop((0, 0, *size)).save(folder / f"{at}.jpg")
        photo.convert("L").save(folder / "gray.jpg")
    return sorted(folder.iterdir())


def as_torchvision_prepares(path):
    """Resize(256), CenterCrop(224), ToTensor and Normalize."""
    with Image.open(path) as stored:
        image = stored.convert("RGB")
    size = [int(256 * side / min(image.size)) for side in image.size]
    left, top = (round((side - 224) / 2) for side in size)
    image = image.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1).astype(np.float32)


@pytest.mark.sweep
def test_the_readmes_two_lines_classify_photos(tmp_path, venv):
    if not (weights := trained_weights()):
        pytest.skip("the trained weights cannot be downloaded")
    onnx.save(model := resnet18(weights), tmp_path / "resnet18.onnx")
    photos = write_photos(tmp_path / "photos")
    (tmp_path / "classes.txt").write_text("".join(f"class {at}\n" for at in range(1000)))
    run(venv / "bin/pip", "install", "--quiet", "pillow", cwd=tmp_path)
    lines = (ROOT / "README.md").read_text().replace("\\\n", "").splitlines()
    second = next(at for at, line in enumerate(lines) if line.startswith("layoutc run"))
    for line in lines[second - 1 : second + 1]:
        _, *arguments = shlex.split(line, comments=True)
        printed = run(venv / "bin/layoutc", *arguments, cwd=tmp_path)
    for photo, line in zip(photos, printed.splitlines(), strict=True):
        (logits,) = OnnxRuntime(model).run({"image": as_torchvision_prepares(photo)[None]})[
            "logits"
        ]
        best = np.argsort(-logits)[:5]
        name, *cells = line.split("\t")
        classes, scores = zip(*(cell.removesuffix(")").split(" (") for cell in cells), strict=True)
        assert (name, classes) == (f"photos/{photo.name}", tuple(f"class {at}" for at in best))
        np.testing.assert_allclose(np.float64(scores), logits[best], rtol=1e-3, atol=1e-4)
