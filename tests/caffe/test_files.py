"""Dialects, phases, weights and bad input."""

import re

import numpy as np
import pytest

import layoutc
from layoutc.frontends.caffe.prototxt import parse_prototxt
from layoutc.frontends.caffe.schema import NetProto
from tests.caffe.nets import caffemodel, read, run
from tests.support import cli, normal

X, FILTERS = normal(1, 2, 3, 3), normal(3, 2, 1, 1)
EXPECTED = np.einsum("nchw,ocij->nohw", np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)]), FILTERS)
WEIGHTS = {"conv": [FILTERS]}

INPUT = "input: 'x' input_dim: [1, 2, 3, 3]\n"
CONV = """name: 'conv' bottom: 'x' top: 'y'
  convolution_param { num_output: 3 kernel_size: 1 pad: 1 bias_term: false }"""
TROLL = "gpu_0_batch_proportion: 0.5 gpu_3_depth_proportion: 0 blobs_lr: 1 weight_decay: 0"
V2 = INPUT + f"layer {{ type: 'Convolution' {CONV} }}\n"
V1 = INPUT + f"layers {{ type: CONVOLUTION {CONV} }}\n"
V0 = f"""{INPUT}
layers {{ layer {{ name: 'pad' type: 'padding' pad: 1 }} bottom: 'x' top: 'p' }}
layers {{ layer {{ name: 'conv' type: 'conv' num_output: 3 kernelsize: 1 biasterm: false }}
  bottom: 'p' top: 'y' }}"""

SPELLINGS = {
    "V0": V0,
    "V1": V1,
    "V2": V2,
    "Troll V1": V1.replace("top:", f"{TROLL} top:"),
    "Troll V2": V2.replace("top:", f"{TROLL} top:"),
    "terse": V1.replace("CONVOLUTION", "4;").replace("{", "<").replace("}", ">"),
    "hex": V2.replace("num_output: 3", "num_output: 0x3,"),
    "Windows": f"# 卷积\n{V2}".replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"),
    "Latin-1": f"# café\n{V2}".encode("latin-1"),
    "UTF-16": V2.encode("utf-16"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_reads_alike(tmp_path, name):
    np.testing.assert_allclose(run(read(tmp_path, SPELLINGS[name], WEIGHTS), X), [EXPECTED], 1e-4)


@pytest.mark.parametrize("text", [V0, V1, V2], ids=["V0", "V1", "V2"])
def test_a_binary_file_is_definition_and_weights(tmp_path, text):
    net = parse_prototxt(text, "", NetProto())
    for entry in (*net.layer, *net.layers):
        entry.ClearField("found_at")
    conv = net.layers[-1].layer if text is V0 else [*net.layer, *net.layers][-1]
    conv.blobs.add(num=3, channels=2, height=1, width=1, double_data=FILTERS.ravel())
    binary = net.SerializeToString()
    for graph in (read(tmp_path, binary), read(tmp_path, V2, binary)):
        np.testing.assert_allclose(run(graph, X), [EXPECTED], 1e-4)


@pytest.mark.parametrize(
    ("rules", "takes_part"),
    [
        ("include { phase: TRAIN }", False),
        ("include { phase: TRAIN } include { stage: 'a' }", True),
        ("include { stage: ['a', 'b'] }", False),
        ("include { not_stage: 'a' }", False),
        ("include { min_level: 2 max_level: 2 }", True),
        ("exclude { min_level: 3 }", True),
        ("exclude { phase: TEST }", False),
    ],
)
def test_rules(tmp_path, rules, takes_part):
    extra = f"state {{ level: 2 stage: 'a' }} layer {{ type: 'TanH' bottom: 'y' top: 'z' {rules} }}"
    assert list(read(tmp_path, V2 + extra, WEIGHTS).outputs) == ["z" if takes_part else "y"]


def test_a_training_net_loses_its_labels_and_losses(tmp_path):
    data = "layer { type: 'Data' top: ['x', 'label'] transform_param { mean_value: 9 } }"
    loss = "layer { type: 'SoftmaxWithLoss' bottom: ['y', 'label'] top: 'loss' }"
    with pytest.warns(UserWarning, match="mean and scale"):
        graph = read(tmp_path, V2.replace(INPUT, data) + loss, WEIGHTS, shapes={"x": X.shape})
    assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["y"])


def test_a_shared_blob_needs_storing_once(tmp_path):
    first = V2.replace("top:", "param { name: 'w' } top:")
    second = first.removeprefix(INPUT).replace("'conv'", "'twin'").replace("'y'", "'z'")
    np.testing.assert_allclose(
        run(read(tmp_path, first + second, WEIGHTS), X), [EXPECTED] * 2, 1e-4
    )


@pytest.mark.parametrize(
    "text",
    [
        V2.replace("pad: 1", "pad: 1 engine: MKL"),
        V2.replace("pad: 1", "pad: 1 weight_filler { gain: 2 }"),
        V2 + "layer { type: 'Odd' bottom: 'y' top: 'z' odd_param { a { b: [1, 2] } } }",
    ],
)
def test_a_harmless_unknown_field_is_a_warning(tmp_path, text):
    with pytest.warns(UserWarning, match=r"net.prototxt:\d+:\d+: ignoring the unknown"):
        graph = read(tmp_path, text, WEIGHTS, outputs=["y"])
    np.testing.assert_allclose(run(graph, X), [EXPECTED], 1e-4)


REFUSALS = [
    (V2.replace("3 kernel", "3.5 kernel"), WEIGHTS, "net.prototxt:3:35: expected an integer"),
    (V2.replace("pad:", "pads:"), WEIGHTS, "3:52: Convolution layer 'conv' has the unknown field"),
    (V2[:-3], WEIGHTS, "net.prototxt:2:1: this 'layer' block is never closed"),
    (V2.replace("layer", "layr"), WEIGHTS, "2:1: the net has the unknown field 'layr'"),
    (V2 + "layers {}", WEIGHTS, "mixes 'layers' (V1) with 'layer' (V2)"),
    (V2.replace("bottom: 'x'", "bottom: 'q'"), WEIGHTS, "reads 'q', which no layer"),
    (V2 + "layer { type: 'Filter' bottom: 'y' top: 'z' }", WEIGHTS, "depends on the data"),
    (V1 + "layers { type: ODD bottom: 'y' top: 'z' }", WEIGHTS, "--outputs y"),
    ("net: 'a.prototxt' base_lr: 1", WEIGHTS, "is a solver, not a network. Compile a.prototxt"),
    (V2, None, "needs weights. Give them with --weights"),
    (V2, {"other": [FILTERS]}, "'conv': its blob 0 must have shape (3, 2, 1, 1), but"),
    (V2, {"conv": [normal(2, 3, 1, 1)]}, "(3, 2, 1, 1), but in the weights it has (2, 3, 1, 1)"),
    (V2, {"conv": [FILTERS, normal(3)]}, "the weights hold (3, 2, 1, 1) and (3,)"),
    (V2, caffemodel(WEIGHTS)[:-5], "cut short"),
    (V2, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
]


@pytest.mark.parametrize(("text", "weights", "phrase"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_bad_input_is_named(tmp_path, text, weights, phrase):
    with pytest.raises(layoutc.LayoutcError, match=re.escape(phrase)):
        read(tmp_path, text, weights)


def test_swapped_arguments_are_named(tmp_path):
    read(tmp_path, V2, WEIGHTS)
    with pytest.raises(layoutc.LayoutcError, match="swapped"):
        layoutc.read(tmp_path / "net.caffemodel", weights=tmp_path / "net.prototxt")


@pytest.mark.parametrize("options", [["--weights", "net.caffemodel"], ["--random-weights"]])
def test_the_command_line(tmp_path, options):
    trained, random = read(tmp_path, V2, WEIGHTS), read(tmp_path, V2, random_weights=True)
    done = cli("compile", "net.prototxt", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (expected,) = run(trained if "--weights" in options else random, X)
    actual = layoutc.load(tmp_path / "net.so").run({"x": X})["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
