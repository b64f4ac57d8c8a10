import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import layoutc
from bench.writer import OnnxWriter
from tests.support import normal


def assert_refused(done, status, *phrases):
    assert done.returncode == status, done.stderr
    assert done.stderr.startswith("error: ")
    for phrase in phrases:
        assert phrase in done.stderr


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (None, "No such file"),
        (lambda model: b"", "is empty"),
        (lambda model: model[: len(model) // 2], "cut short"),
        (lambda model: b"<!DOCTYPE html>\n<title>404</title>", "not an ONNX model"),
        (lambda model: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(cli, built, tmp_path, content, phrase):
    if content:
        (tmp_path / "bad.onnx").write_bytes(content((built / "net.onnx").read_bytes()))
    assert_refused(cli("compile", "bad.onnx", cwd=tmp_path), 1, "bad.onnx", phrase)
    assert not (tmp_path / "bad.so").exists()


def test_unsupported_ops_are_all_listed_with_their_nodes(cli, tmp_path):
    net = OnnxWriter()
    x = net.ImageDecoder(net.ImageDecoder(net.input("x", [2], "u1")))
    onnx.save(net.model({"y": net.TfIdfVectorizer(x)}), tmp_path / "net.onnx")
    phrases = "ImageDecoder: 'imagedecoder0', 'imagedecoder1'", "TfIdfVectorizer: 'tf", "--outputs"
    assert_refused(cli("compile", "net.onnx", cwd=tmp_path), 1, *phrases)


def test_a_symbolic_dimension_needs_a_shape():
    net = OnnxWriter()
    model = net.model({"y": net.Relu(net.input("x", ["n", 3, "height", 5]))})
    with pytest.raises(layoutc.LayoutcError, match=r"n x 3 x height x 5.*--shape x=1x3x224x5"):
        layoutc.read(model)


def test_a_malformed_node_is_named():
    net = OnnxWriter()
    model = net.model({"y": net.Conv(net.input("x", [1, 3, 5, 5]), normal(4, 2, 3, 3))})
    with pytest.raises(layoutc.LayoutcError, match=r"Conv node 'conv0'.*do not fit 3 channels"):
        layoutc.read(model)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--target", "tpu"], "there is no target 'tpu'"),
        (["--shape", "z=1x3x9x9"], "the model's inputs are 'x'"),
        (["--shape", "x=1x3"], "has 4 dimensions"),
        (["--shape", "x=big"], "such as 1x3x224x224"),
        (["--outputs", "nothing"], "no tensor named 'nothing'"),
        (["--name", "9-lives"], "C identifier"),
        (["-o", "missing/net.so"], "does not exist"),
        (["-o", "net.onnx"], "would overwrite the model"),
    ],
)
def test_a_wrong_option(cli, built, options, phrase):
    assert_refused(cli("compile", "net.onnx", *options, cwd=built), 2, phrase)


@pytest.mark.parametrize(
    ("array", "phrase"),
    [
        (normal(1, 3, 9, 8), "must be float32 1x3x9x9, not float32 1x3x9x8"),
        (np.zeros((1, 3, 9, 9), np.complex64), "not complex64 1x3x9x9"),
    ],
)
def test_a_wrong_array(cli, built, tmp_path, array, phrase):
    np.save(tmp_path / "x.npy", array)
    assert_refused(cli("run", built / "net.so", "--input", "x=x.npy", cwd=tmp_path), 2, phrase)


def test_python_converts_no_array_unasked(built):
    with pytest.raises(layoutc.LayoutcError, match=r"\.astype\('float32'\)"):
        layoutc.load(built / "net.so").run({"x": np.zeros((1, 3, 9, 9))})


def test_a_missing_array_or_a_file_that_is_none(cli, built):
    assert_refused(cli("run", "net.so", cwd=built), 2, "'x' (float32 1x3x9x9)")
    assert_refused(cli("run", "net.so", "--input", "x=net.h", cwd=built), 2, "numpy.save")


def test_a_file_that_is_no_library(cli, built, tmp_path):
    (tmp_path / "cut.so").write_bytes((built / "net.so").read_bytes()[:5000])
    for path in (built / "net.onnx", tmp_path / "cut.so"):
        assert_refused(cli("run", path), 1, "not a layoutc library")


def test_no_c_compiler(cli, built, tmp_path):
    done = cli("compile", built / "net.onnx", cwd=tmp_path, PATH=str(tmp_path), CC="")
    assert_refused(done, 1, "no C compiler", "Install gcc")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_a_failed_compile_leaves_the_old_output(cli, built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "work")
    before = contents(folder)
    done = cli("compile", "net.onnx", "--name", "new", cwd=folder, CC="false")
    assert_refused(done, 1, "failed")
    assert contents(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_compile_leaves_the_old_output(built, tmp_path, number):
    folder, linking = shutil.copytree(built, tmp_path / "work"), tmp_path / "linking"
    before = contents(folder)
    with subprocess.Popen(
        [sys.executable, "-m", "layoutc", "compile", "net.onnx", "--name", "new"],
        cwd=folder,
        env=os.environ | {"CC": f"sh -c 'touch {linking}; exec sleep 100'"},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not linking.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert contents(folder) == before
