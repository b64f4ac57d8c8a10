"""torchvision's detectors, unedited, against onnxruntime."""

import os
from pathlib import Path

import numpy as np
import pytest

from bench.detectors import SIZES, export, image
from bench.peers import OnnxRuntime
from tests.support import assert_matches, compiled


def exported(name, folder):
    if "LAYOUTC_DETECTORS" in os.environ:
        return Path(os.environ["LAYOUTC_DETECTORS"], f"{name}.onnx")
    reason = "it needs torchvision, or the exports of bench/detectors.py in LAYOUTC_DETECTORS"
    pytest.importorskip("torchvision", reason=reason)
    return export(name, folder)


def aligned(actual, expected):
    """Detections whose scores all but tie may swap places."""
    distances = np.abs(expected["boxes"][:, None] - actual["boxes"]).max(2)
    order = (distances + (expected["labels"][:, None] != actual["labels"])).argmin(1)
    assert sorted(order) == list(range(len(actual["boxes"])))
    return {name: array[order] for name, array in actual.items()}


@pytest.mark.sweep
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", SIZES)
def test_a_detector_matches_onnxruntime(name, tmp_path):
    path = exported(name, tmp_path)
    model, peer = compiled(path).model, OnnxRuntime(path)
    for seed in range(2):
        inputs = {"images": image(name, seed)}
        actual, expected = model.run(inputs), peer.run(inputs)
        assert len(expected["scores"]) >= 50
        assert np.all(np.diff(actual["scores"]) <= 0)
        assert_matches(aligned(actual, expected), expected)
