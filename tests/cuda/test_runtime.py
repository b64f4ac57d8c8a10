"""The CUDA runtime: devices, streams, failures and leaks."""

import ctypes
import gc
import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen.cuda.emit import nvcc
from tests.cuda.arrays import application
from tests.forking import assert_passes_in_child, repeating
from tests.networks.small import filters
from tests.standin import library_path
from tests.support import assert_matches, cli, normal

pytestmark = pytest.mark.xdist_group("cuda runtime")

INPUTS = {"x": normal(1, 3, 9, 9), "channels": np.int64([5, -1])}


def network():
    net = OnnxWriter()
    y = net.Relu(net.Conv(net.input("x", [1, 3, 9, 9]), filters(8, 3, 3, 3)))
    return net.model({"y": net.Gather(y, net.input("channels", [2], np.int64), axis=1)})


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    onnx.save(network(), folder / "net.onnx")
    done = cli("compile", "net.onnx", "--target", "cuda", cwd=folder)
    assert "for cuda:sm_80,sm_90" in done.stderr
    return folder / "net.so"


@pytest.fixture
def expected():
    return OnnxRuntime(network()).run(INPUTS)


def test_it_needs_only_libc_and_has_the_interface_of_the_cpu(library):
    needed = subprocess.check_output(["ldd", library], text=True).splitlines()
    assert all(re.search(r"lib(c|m|pthread|dl)\.so|ld-linux|linux-vdso", x) for x in needed)
    layoutc.compile(network(), output=library.with_name("cpu.so"), name="net")
    cuda, cpu = (library.with_name(x).read_text().splitlines()[1:] for x in ("net.h", "cpu.h"))
    assert cuda == cpu
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert all(line.split()[-1].startswith("net_") for line in listing.splitlines())


def test_it_holds_a_cubin_for_each_architecture_and_ptx(library):
    image = library.read_bytes()
    assert set(re.findall(rb"-arch (sm_\d+)", image)) == {b"sm_80", b"sm_90"}
    assert b".target sm_80" in image


def test_without_a_driver_it_loads_and_says_what_is_missing(library):
    if (
        subprocess.run(
            [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
        ).returncode
        == 0
    ):
        pytest.skip("this machine has a driver")
    for name, array in INPUTS.items():
        np.save(library.with_name(name), array)
    inputs = "--input", "x=x.npy", "--input", "channels=channels.npy"
    done = cli("run", library, *inputs, cwd=library.parent)
    assert done.returncode == 1
    assert "no working NVIDIA driver (libcuda.so.1) is found" in done.stderr


@pytest.mark.parametrize(
    ("settings", "device", "phrase"),
    [
        ({"devices": 0}, 0, "shows no GPU"),
        ({}, 1, "shows no GPU with that number"),
        ({"capability": 75}, 0, "this GPU is older"),
        ({"version": 11080}, 0, "update the driver"),
        ({"memory": 100}, 0, "too little free memory"),  # for the weights
        ({"memory": 2000}, 0, "too little free memory"),  # for the arena
    ],
)
def test_what_is_missing_is_a_status(library, driver, no_leaks, expected, settings, device, phrase):
    model, live = layoutc.load(library, device=device), driver.live()
    with driver.configured(**settings), pytest.raises(layoutc.LayoutcError, match=phrase):
        model.run(INPUTS)
    driver.take_errors()
    assert driver.live() == live
    with driver.configured(devices=2):
        assert_matches(model.run(INPUTS), expected)


def test_whichever_call_fails_it_is_named_and_nothing_leaks(library, driver, no_leaks, expected):
    for number in itertools.count(1):
        with driver.configured(failing_call=number):
            try:
                results = layoutc.load(library).run(INPUTS)
                break
            except layoutc.LayoutcError as error:
                call = re.search(r"(cu[A-Za-z0-9]+)(_v2)?: as asked\n$", driver.take_errors())[1]
                assert str(error).endswith(f"failed: {call} returned CUDA_ERROR_UNKNOWN (999)")
    assert number > 20
    assert_matches(results, expected)


def test_c_reads_the_error_of_its_own_thread(library, driver, no_leaks):
    net, context = ctypes.CDLL(library), ctypes.c_void_p()
    net.net_driver_error.restype = ctypes.c_char_p
    with driver.configured(memory=100):
        assert net.net_create(None, ctypes.byref(context)) == 11
    assert net.net_driver_error() == b"cuMemAlloc returned CUDA_ERROR_OUT_OF_MEMORY (2)"
    with ThreadPoolExecutor(1) as other:
        assert other.submit(net.net_driver_error).result() == b""
    with driver.configured(devices=0):
        assert net.net_create(None, ctypes.byref(context)) == 9
    assert net.net_driver_error() == b"cuInit returned an unknown error (100)"
    with driver.configured(capability=75):
        assert net.net_create(None, ctypes.byref(context)) == 10
    assert net.net_driver_error() == b""
    driver.take_errors()


def test_a_failure_to_enqueue_is_named(library, driver, no_leaks):
    model = layoutc.load(library)
    model.run(INPUTS)
    with (
        application(driver) as app,
        driver.configured(failing_call=1),
        pytest.raises(layoutc.LayoutcError, match="cuStreamWaitEvent returned CUDA_ERROR_UNKNOWN"),
    ):
        model.run(INPUTS, stream=app.stream.value)
    driver.take_errors()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_does_not_hang(library, driver, no_leaks):
    models = [layoutc.load(library, device=1), layoutc.load(library)]

    def refused():
        while models:
            with pytest.raises(layoutc.LayoutcError, match="before this process was forked"):
                models.pop().run(INPUTS)

    models[1].run(INPUTS)
    with repeating(lambda: layoutc.load(library).run(INPUTS)):
        for _ in range(3):
            assert_passes_in_child(refused)
    models.clear()


@pytest.mark.sweep
def test_an_archive_links_and_tells_the_error(driver, tmp_path):
    layoutc.compile(network(), target="cuda:sm_80", output=tmp_path / "net.a")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        int main(void) {
          net_context *context;
          net_options options = {.size = sizeof options, .device = 5};
          printf("%d ", net_create(&options, &context));
          puts(net_driver_error());
        }
    """)
    command = "cc", "main.c", "net.a", "-pthread", "-lm", "-ldl", "-o", "main"
    subprocess.run(command, cwd=tmp_path, check=True)
    environment = {"LD_LIBRARY_PATH": library_path().parent}
    printed = subprocess.check_output([tmp_path / "main"], env=environment, text=True)
    assert printed.startswith("9 cuDeviceGet returned")


def test_a_bad_index_fails_one_run(library, driver, expected):
    model = layoutc.load(library)
    with pytest.raises(layoutc.LayoutcError, match="out of range"):
        model.run(INPUTS | {"channels": np.int64([0, 8])})
    assert_matches(model.run(INPUTS), expected)


def test_it_runs_on_the_chosen_device_beside_the_application(library, driver, no_leaks, expected):
    with driver.configured(devices=2, counts=1), application(driver, device=0) as app:
        assert_matches(layoutc.load(library, device=1).run(INPUTS), expected)
        assert app.current() == app.context.value
    assert {launch.device for launch in driver.take_launches()} == {1}


def test_contexts_on_many_threads_share_the_weights(library, driver, no_leaks, expected):
    gc.collect()
    before = driver.cuda.standin_used_memory(0)
    models = [layoutc.load(library) for _ in range(4)]
    models[0].run(INPUTS)
    one = driver.cuda.standin_used_memory(0) - before
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda model: model.run(INPUTS), models * 5):
            assert_matches(results, expected)
    assert driver.cuda.standin_used_memory(0) - before <= 4 * one - 3 * filters(8, 3, 3, 3).nbytes


@pytest.mark.parametrize("on_own_stream", [True, False])
def test_arrays_on_the_device_go_in_by_dlpack(library, driver, no_leaks, expected, on_own_stream):
    with application(driver) as app:
        x, y = app.array(INPUTS["x"]), app.array(np.zeros_like(expected["y"]))
        stream = app.stream.value if on_own_stream else 0
        results = layoutc.load(library).run(INPUTS | {"x": x}, outputs={"y": y}, stream=stream)
        assert results["y"] is y
        assert x.streams == y.streams == [stream or 1]
        assert_matches({"y": y.numpy()}, expected)


@pytest.mark.parametrize("why", ["read-only", "only a copy"])
def test_an_output_on_the_device_must_be_writable(library, driver, expected, why):
    with application(driver) as app:
        x, y = app.array(INPUTS["x"].copy()), app.array(np.zeros_like(expected["y"]))
        for array in (x, y):
            array.values.flags.writeable = why != "read-only"
            array.is_copied = why == "only a copy"
        model = layoutc.load(library)
        with pytest.raises(layoutc.LayoutcError, match=f"output 'y' cannot be written.*{why}"):
            model.run(INPUTS, outputs={"y": y})
        assert not y.numpy().any()
        assert_matches(model.run(INPUTS | {"x": x}), expected)


@pytest.mark.parametrize("takes_version", [True, False])
def test_an_owner_may_know_only_legacy_dlpack(library, driver, expected, takes_version):
    with application(driver) as app:
        x = app.array(INPUTS["x"])
        export = x.__dlpack__
        if takes_version:
            x.__dlpack__ = lambda stream, max_version=None: export(stream)
        else:
            x.__dlpack__ = lambda stream: export(stream)
        assert_matches(layoutc.load(library).run(INPUTS | {"x": x}), expected)


def test_unfit_arrays_on_the_device_are_refused(library, driver):
    with driver.configured(devices=2), application(driver) as app:
        for model, x, phrase in (
            (layoutc.load(library), normal(1, 3, 9, 8), "must be float32 1x3x9x9"),
            (layoutc.load(library), INPUTS["x"].swapaxes(2, 3), "contiguous"),
            (layoutc.load(library, device=1), INPUTS["x"], "is on GPU 0, and the model on 1"),
            (layoutc.compile(network()), INPUTS["x"], "the library is for the CPU"),
        ):
            with pytest.raises(layoutc.LayoutcError, match=phrase):
                model.run(INPUTS | {"x": app.array(x)})


def test_runs_on_two_streams_take_turns_in_the_arena(library, driver, no_leaks, expected):
    net, context = ctypes.CDLL(library), ctypes.c_void_p()
    assert net.net_create(None, ctypes.byref(context)) == 0

    def pointers(*arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    first, second, third = (np.zeros_like(expected["y"]) for _ in range(3))
    with application(driver) as app:
        call = context, ctypes.c_int64(1), pointers(*INPUTS.values())
        assert net.net_enqueue(*call, pointers(first), app.stream) == 0
        assert net.net_enqueue(*call, pointers(second), None) == 0
        assert not first.any(), "enqueueing does not wait"
        assert net.net_wait(context) == 0
        assert_matches({"y": first}, expected)
        assert net.net_run(*call, pointers(third)) == 0
    net.net_destroy(context)
    assert np.array_equal(first, second)
    assert np.array_equal(first, third)


def test_laps_add_up_between_the_marked_steps(library, driver, no_leaks, expected):
    model = layoutc.load(library)
    steps = sum(kernel.steps for kernel in model._manifest.entries[0].kernels)
    context = ctypes.c_void_p(int(model._ffi.cast("uintptr_t", model._created())))
    instrument = ctypes.CDLL(library).net_instrument

    def timed(is_marked, runs):
        laps = np.zeros(steps, [("is_marked", "i4"), ("count", "i4"), ("milliseconds", "f8")])
        laps["is_marked"] = is_marked
        instrument(context, 0, ctypes.c_void_p(laps.ctypes.data))
        for _ in range(runs):
            assert_matches(model.run(INPUTS), expected)
        instrument(context, -1, None)
        return laps

    each, whole = timed(True, runs=2), timed(False, runs=1)
    assert each["count"].tolist() == [2] * steps
    assert whole["count"].tolist() == [1] + [0] * (steps - 1)
    events = (steps - 1) * 0.002  # what the stand-in charges for those in between
    assert each["milliseconds"].sum() / 2 == pytest.approx(whole["milliseconds"][0] + events)


def test_without_nvcc_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setattr(nvcc, "packaged_tool", lambda name: None)
    with pytest.raises(layoutc.LayoutcError, match=r"needs nvcc.*pip install 'cuda-toolkit\["):
        nvcc.find_nvcc()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"target": "cuda:sm_70"}, "too old"),
        ({"target": "cuda:sm_75", "precision": "tf32"}, "has no"),
        ({"target": "cuda:sm_75", "precision": "bf16"}, "has no"),
        ({"target": "cuda:sm_80,sm_90a"}, "cannot share"),
        ({"target": "cuda:sm_999"}, "does not know sm_999"),
        ({"target": "cuda:0"}, "Write cuda:sm_90"),
        ({"precision": "fp16"}, "Add --target cuda"),
        ({"target": "cuda", "precision": "fp8"}, "must be one of fp32, tf32, fp16"),
    ],
)
def test_a_wrong_target_or_precision(options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.compile(network(), **options)
