"""The report of `python -m bench.sass` finds no layer that falls short."""

from importlib.util import find_spec

import pytest

from bench.sass.__main__ import BUILDS, reports

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.skipif(not find_spec("cutlass_library"), reason="needs nvidia-cutlass's headers"),
]


@pytest.mark.parametrize("network", ["resnet50", "vgg19"])
@pytest.mark.parametrize("build", BUILDS)
def test_no_main_loop_falls_short_of_cutlass(driver, build, network):
    layers = list(reports(network, BUILDS[build]))
    assert len(layers) == 10
    assert not [layer.cells() for layer in layers if layer.falls_short(BUILDS[build])]
