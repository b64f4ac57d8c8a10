"""The library inside other programs."""

import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from tests.networks.small import filters
from tests.support import assert_matches, normal

HERE = Path(__file__).parent
pytestmark = pytest.mark.xdist_group("embedding")


def network():
    """With Winograd, and enough weights to be moved to huge pages."""
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [1, 3, 21, 19]), filters(64, 3, 3, 3)))
    x = net.Relu(net.Conv(x, filters(96, 64, 3, 3), pads=[1] * 4))
    return net.model({"y": net.MatMul(net.Flatten(x), filters(9, 96 * 19 * 17).T.copy())})


def build_promises(folder, *flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join(["cc", *flags]))
        with patch.context() as inner:
            # Python has no sanitizers.
            inner.setattr("layoutc.api.load", lambda path, device: None)
            layoutc.compile(network(), output=folder / "net.so")
    command = ["cc", *flags, "-I.", HERE / "promises.c", "-pthread", "-ldl", "-o", "promises"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


def assert_kept(folder, promise, *launcher):
    command = [*launcher, folder / "promises", promise, folder / "net.so"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture(scope="module")
def promises(tmp_path_factory):
    return build_promises(tmp_path_factory.mktemp("promises"))


@pytest.mark.parametrize(
    "promise",
    ["many_contexts", "unaligned", "forked", "small_stack", "reloading", "idle", "affinity"],
)
def test_a_promise_is_kept(promises, promise):
    assert_kept(promises, promise)


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_runtime_is_clean_under_sanitizers(tmp_path, sanitizers):
    folder = build_promises(tmp_path, f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all")
    # Older sanitizers cannot start where addresses are fully random.
    fixed = ["setarch", platform.machine(), "-R"]
    launcher = fixed if subprocess.run([*fixed, "true"]).returncode == 0 else []
    for promise in ("many_contexts", "unaligned"):
        assert_kept(folder, promise, *launcher)


def test_python_threads_share_a_model():
    model = layoutc.compile(network())
    images = [{"x": normal(1, 3, 21, 19, seed=seed)} for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(model.run, images))
    assert all(
        np.array_equal(y["y"], model.run(x)["y"]) for x, y in zip(images, together, strict=True)
    )


def test_a_run_releases_the_gil():
    """The other thread sees the first output written and the second not yet."""
    net = OnnxWriter()
    x = first = net.Relu(net.input("x", [1, 64, 96, 96]))
    for _ in range(12):
        x = net.Tanh(net.Conv(x, filters(64, 64, 3, 3), pads=[1] * 4))
    model = layoutc.compile(net.model({"first": first, "last": x}), winograd="off")
    outputs = {name: np.full(x.shape, np.nan, x.dtype) for name, x in model.outputs.items()}
    runner = threading.Thread(
        target=lambda: model.run({"x": normal(1, 64, 96, 96)}, outputs=outputs)
    )
    runner.start()
    while np.isnan(outputs["first"].flat[0]):
        pass
    assert np.isnan(outputs["last"].flat[-1])
    runner.join()


def test_compiling_to_a_loaded_path_gives_the_new_model(tmp_path):
    def adding(number):
        net = OnnxWriter()
        model = net.model({"y": net.Add(net.input("x", [1]), np.float32([number]))})
        return layoutc.compile(model, output=tmp_path / "net.so")

    old, new = adding(1), adding(2)
    assert [x.run({"x": np.float32([5])})["y"][0] for x in (old, new)] == [6, 7]


def test_two_archives_link_into_one_program(tmp_path):
    for name in ("net", "other"):
        layoutc.compile(network(), output=tmp_path / f"{name}.a")
    source = (
        "#include <net.h>\n#include <other.h>\nint main(void) { net_context *a; other_context *b;"
    )
    (tmp_path / "main.c").write_text(source + "return net_create(0, &a) + other_create(0, &b); }")
    command = "cc", "-I.", "main.c", "net.a", "other.a", "-pthread", "-lm", "-o", "main"
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_the_cmake_example(tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed; .ci/run installs it")
    net, x = OnnxWriter(), normal(1, 3, 21, 19)
    head = net.model({"y": net.Softmax(net.input("x", [1, 9]))})
    onnx.save(network(), tmp_path / "encoder.onnx")
    onnx.save(head, tmp_path / "head.onnx")
    settings = {"ENCODER": tmp_path / "encoder.onnx", "HEAD": tmp_path / "head.onnx"}
    settings["LAYOUTC"] = Path(sys.executable).with_name("layoutc")
    defined = (f"-D{name}={value}" for name, value in settings.items())
    subprocess.run(
        ["cmake", "-B", tmp_path, "-S", HERE.parents[1] / "examples/cmake", *defined], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    printed = subprocess.check_output([tmp_path / "two_models"], input=x.tobytes())
    expected = OnnxRuntime(head).run({"x": OnnxRuntime(network()).run({"x": x})["y"]})
    assert_matches({"y": np.float32([printed.split()])}, expected)
