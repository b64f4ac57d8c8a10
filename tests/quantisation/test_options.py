"""Options that round a float model: --calibrate, --store-weights and --precision bf16."""

import platform
import re
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

import layoutc
from bench import quantisers
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.ir.types import TOLERANCES
from layoutc.ops import IntegerContraction
from tests.quantisation.networks import images, relative_rms, residual_network, weights
from tests.quantisation.targets import BF16, HOST
from tests.support import assert_matches, compiled, normal


def test_calibrating_on_images_makes_a_library_of_integers(cli, tmp_path):
    onnx.save(model := residual_network("batch"), path := tmp_path / "model.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 14, 14, 3), np.uint8)
    (folder := tmp_path / "photos").mkdir()
    for at, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{at}.png")
    options = "--precision", "int8", "--calibrate", folder, "--mean", "128", "--scale", 1 / 64
    done = cli("compile", path, "-o", tmp_path / "model.so", "--dump", tmp_path / "ir", *options)
    assert done.returncode == 0, done.stderr
    assert re.search(
        r"Quantised 7 of 7 layers from 6 samples. That moves the outputs by \d", done.stderr
    )
    assert max((tmp_path / "ir").iterdir()).read_text().count("= integer_") == 7
    inputs = {"x": (pixels.transpose(0, 3, 1, 2).astype(np.float32) - 128) / 64}
    actual = layoutc.load(tmp_path / "model.so").run(inputs)
    assert relative_rms(actual["y"], OnnxRuntime(model).run(inputs)["y"]) < 0.03

    done = cli("verify", path, *options)
    assert done.returncode == 0, done.stdout
    assert "The model as given is" in done.stdout


def test_the_layer_that_loses_most_stays_in_float(target):
    """One channel dwarfs the others, which alone the first layer reads."""
    net, first = OnnxWriter(), weights(16, 16)
    first[0] = 0
    hidden = net.Relu(net.MatMul(net.input("x", ["batch", 16]), first))
    graph, samples = (
        layoutc.read(net.model({"y": net.MatMul(hidden, weights(16, 4))})),
        normal(40, 16),
    )
    samples[:, 0] *= 1000
    compiler, calibration = Compiler(target).calibrated(graph, samples, {})
    assert "Kept in float, for what each alone loses: 'matmul0'" in str(calibration)
    result = compiled(graph, target, pipeline=compiler.pipeline)
    assert [x.sources[0] for x in result.nodes if isinstance(x.op, IntegerContraction)] == [
        "matmul2"
    ]
    expected = np.maximum(samples @ first, 0) @ weights(16, 4)
    error = relative_rms(result.model.run({"x": samples})["y"], expected)
    assert error == pytest.approx(calibration.error, rel=0.05)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"precision": "int8"}, "needs some of its inputs"),
        ({"calibrate": images()}, "Add --precision int8"),
        ({"precision": "int8", "calibrate": []}, "fewer samples than one batch"),
        ({"precision": "int8", "calibrate": {"z": normal(1)}}, "data for these inputs: x"),
        ({"precision": "int8", "calibrate": images()[0]["x"] * np.nan}, "NaN or infinity"),
        ({"precision": "bf16", "target": "cpu:x86-64"}, "needs a CPU that multiplies it"),
        ({"target": "cpu:avx2+bf16"}, r"no target 'cpu:avx2\+bf16'"),
        ({"target": "cuda", "store_weights": "int8"}, "only a CPU's library"),
        ({"store_weights": "int3"}, "must be one of fp32, fp16, int8, int4"),
    ],
)
def test_refusals(options, phrase):
    net = OnnxWriter()
    model = net.model({"y": net.Conv(net.input("x", [1, 3, 14, 14]), weights(4, 3, 1, 1))})
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.compile(model, **options)


def heavy_network():
    net = OnnxWriter()
    x = net.Relu(
        net.Conv(net.input("x", ["batch", 128, 24, 24]), weights(128, 128, 3, 3), pads=[1] * 4)
    )
    x = net.Flatten(net.Conv(x, weights(32, 128, 3, 3), strides=[3, 3]))
    return net.model({"y": net.Gemm(x, weights(256, 2048), normal(256), transB=1)})


@pytest.mark.parametrize(
    ("options", "megabytes", "error"),
    [
        ({"winograd": "at-load"}, 3.1, 1e-5),
        ({"store_weights": "fp16"}, 1.7, 1e-3),
        ({"store_weights": "int8"}, 1.0, 2e-2),
        ({"store_weights": "int4"}, 0.9, 0.12),
    ],
)
def test_a_small_library_holds_each_weight_once_in_its_bits(tmp_path, options, megabytes, error):
    """The weights are 2.8 MB in float32, and Winograd's would add up to 3.6."""
    path, inputs = tmp_path / "model.so", {"x": normal(3, 128, 24, 24)}
    model = layoutc.compile(heavy_network(), output=path, batch=3, dump=tmp_path, **options)
    assert "winograd(" in max(tmp_path.glob("**/*.ir")).read_text()
    assert path.stat().st_size < (megabytes + 0.6) * 1e6
    assert (
        relative_rms(model.run(inputs)["y"], OnnxRuntime(heavy_network()).run(inputs)["y"]) < error
    )


def test_each_batch_size_has_the_weights_that_are_made_at_load():
    model = layoutc.compile(heavy_network(), batch=[1, 2], winograd="at-load")
    inputs = {"x": normal(3, 128, 24, 24)}
    assert_matches(model.run(inputs), OnnxRuntime(heavy_network()).run(inputs))


def test_verify_holds_a_small_library_to_its_rounded_weights(cli, tmp_path):
    onnx.save(residual_network(), path := tmp_path / "model.onnx")
    done = cli("verify", path, "--store-weights", "int4")
    assert done.returncode == 0, done.stdout
    assert "may be 1.0e-04" in done.stdout


def test_selection_stores_tensors_between_layers_in_bfloat16():
    net = OnnxWriter()
    x = net.input("x", [1, 64, 20, 20])
    for seed in range(3):
        x = net.Relu(net.Conv(x, weights(64, 64, 1, 1, seed=seed)))
    model, inputs = net.model({"y": x}), {"x": normal(1, 64, 20, 20)}
    result = compiled(model, BF16)
    convs = [node for node in result.nodes if node.algorithm.name == "bf16"]
    assert [node.output.type.layout.storage for node in convs[:2]] == ["bf16"] * 2
    assert_matches(result.model.run(inputs), OnnxRuntime(model).run(inputs), TOLERANCES["bf16"] / 4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads a library for x86-64")
@pytest.mark.parametrize(
    ("target", "precision", "instruction"),
    [
        ("cpu:avx512+vnni", "fp32", r"vpdpbusd .*zmm"),
        ("cpu:avx2+vnni", "fp32", r"\{vex\} vpdpbusd"),
        ("cpu:zen4", "bf16", r"vdpbf16ps"),
    ],
)
def test_a_library_has_its_target_s_instruction_and_checks_for_it(
    tmp_path, target, precision, instruction
):
    net = OnnxWriter()
    model = net.model({"y": net.Conv(net.input("x", [1, 64, 14, 14]), weights(64, 64, 1, 1))})
    inputs, path = {"x": normal(1, 64, 14, 14)}, tmp_path / "model.so"
    source = model if precision == "bf16" else quantisers.statically(model, [inputs])
    library = layoutc.compile(source, target=target, precision=precision, output=path)
    assert re.search(instruction, subprocess.check_output(["objdump", "-d", path], text=True))
    if HOST.can_run(target_named(target).machine):
        assert relative_rms(library.run(inputs)["y"], OnnxRuntime(model).run(inputs)["y"]) < 0.03
    elif target != "cpu:zen4":
        with pytest.raises(layoutc.LayoutcError, match="lacks instructions"):
            library.run(inputs)
