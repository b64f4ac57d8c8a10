"""Kernels use the caller's device arrays where they are, and copies of all others."""

import ctypes
import itertools

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from tests.cuda.arrays import application, run_in_place
from tests.support import assert_matches, compiled, normal

pytestmark = [pytest.mark.xdist_group("cuda in place"), pytest.mark.usefixtures("no_leaks")]

COPY, UPDATE = "cuMemcpyAsync", "cuGraphExecKernelNodeSetParams"
RECORD, REPLAY = "cuGraphInstantiateWithFlags", "cuGraphLaunch"
BATCH, WIDTH = 2, 6  # a piece has 48 bytes, and a sample 24


def network():
    """Three steps. The first reads the input, and the last touches the output too."""
    net = OnnxWriter()
    x = net.input("x", ["batch", WIDTH])
    sums = net.CumSum(net.Softmax(x), np.int64(1), reverse=1)
    return net.model({"y": net.Concat(x, sums, axis=1)})


def assert_right(x, y):
    assert_matches({"y": y}, OnnxRuntime(network()).run({"x": x}))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "net.so"
    layoutc.compile(network(), target="cuda:sm_80", batch=[BATCH], output=path)
    return path


@pytest.fixture
def app(driver):
    with application(driver) as app:
        yield app


@pytest.fixture
def enqueue(library, driver, app):
    """Puts a run on the application's stream, and gives the calls that it took."""
    net, context = ctypes.CDLL(library), ctypes.c_void_p()
    assert net.net_create(None, ctypes.byref(context)) == 0

    def run(x, y, batch=BATCH, status=0):
        pointers = [(ctypes.c_void_p * 1)(address) for address in (x, y)]
        with driver.counting(COPY, UPDATE, RECORD, REPLAY) as calls:
            assert net.net_enqueue(context, ctypes.c_int64(batch), *pointers, app.stream) == status
        return {name: count for name, count in calls.items() if count}

    yield run
    net.net_destroy(context)


def arrays(app, seed=0, batch=BATCH):
    y = np.zeros((batch, 2 * WIDTH), np.float32)
    return app.array(normal(batch, WIDTH, seed=seed)), app.array(y)


def test_the_same_arrays_again_are_one_replay(app, enqueue):
    x, y = arrays(app)
    assert enqueue(x.address, y.address) == {UPDATE: 2, REPLAY: 1}
    assert enqueue(x.address, y.address) == {REPLAY: 1}
    assert_right(x.values, y.numpy())


def test_only_the_nodes_that_touch_a_moved_array_are_updated(app, enqueue):
    (x, y), (_, other) = arrays(app), arrays(app)
    enqueue(x.address, y.address)
    assert enqueue(x.address, other.address) == {UPDATE: 1, REPLAY: 1}
    assert_right(x.values, other.numpy())


def test_runs_in_flight_keep_their_arrays(app, enqueue):
    runs = [arrays(app, seed) for seed in range(5)]
    for x, y in runs:
        assert enqueue(x.address, y.address) == {UPDATE: 2, REPLAY: 1}
    for x, y in runs:
        assert_right(x.values, y.numpy())


def test_host_and_device_arrays_take_turns(app, enqueue):
    for seed, (x_on_host, y_on_host) in enumerate(itertools.product([True, False], repeat=2)):
        x, y = arrays(app, seed)
        source = x.values.ctypes.data if x_on_host else x.address
        app.call("cuStreamSynchronize", app.stream)
        calls = enqueue(source, y.values.ctypes.data if y_on_host else y.address)
        assert calls.get(COPY, 0) == x_on_host + y_on_host
        on_device = y.numpy()
        assert_right(x.values, y.values if y_on_host else on_device)


def test_a_misaligned_array_is_copied(app, enqueue):
    x, y = app.array(normal(1 + BATCH * WIDTH)), app.array(normal(1 + 2 * BATCH * WIDTH))
    assert enqueue(x.address.value + 4, y.address.value + 4)[COPY] == 2
    assert_right(x.values[1:].reshape(BATCH, -1), y.numpy()[1:].reshape(BATCH, -1))


def test_an_array_on_another_device_is_copied(app, enqueue, driver):
    with driver.configured(devices=2), application(driver, device=1) as other:
        x, y = arrays(other)
        other.call("cuStreamSynchronize", other.stream)
        app.call("cuCtxPushCurrent_v2", app.context)
        assert enqueue(x.address, y.address)[COPY] == 2
        app.call("cuStreamSynchronize", app.stream)
        app.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
        assert_right(x.values, y.numpy())


def test_an_output_over_the_input_is_copied_at_the_end(app, enqueue):
    both = app.array(normal(2 * BATCH, WIDTH))
    assert enqueue(both.address.value + 16, both.address)[COPY] == 1
    x = both.values.reshape(-1)[4:][: BATCH * WIDTH].reshape(BATCH, WIDTH)
    assert_right(x, both.numpy().reshape(BATCH, -1))


def test_whole_pieces_of_a_batch_are_in_place_and_the_rest_is_copied(app, enqueue):
    x, y = arrays(app, batch=2 * BATCH)
    assert enqueue(x.address, y.address, 2 * BATCH) == {UPDATE: 4, REPLAY: 2}
    assert_right(x.values, y.numpy())
    x, y = arrays(app, batch=BATCH + 1)
    assert enqueue(x.address, y.address, BATCH + 1)[COPY] == 3  # in, a spare sample, and out
    assert_right(x.values, y.numpy())


def test_a_graph_that_was_half_updated_is_put_right(app, enqueue, driver):
    (x, y), (other_x, other_y) = arrays(app), arrays(app, seed=1)
    enqueue(x.address, y.address)
    with driver.configured(failing_call=5):  # after a wait, two queries and one update
        assert enqueue(other_x.address, other_y.address, status=12) == {UPDATE: 2}
    assert UPDATE in driver.take_errors()
    enqueue(x.address, y.address)
    assert_right(x.values, y.numpy())


def test_sizes_that_depend_on_data_are_read_in_place(cuda):
    net = OnnxWriter()
    x, count = net.input("x", [9]), net.input("count", [1], np.int64)
    largest, _ = net.node("TopK", x, count, results=2)
    model = net.model({"largest": largest, "nonzero": net.NonZero(net.Relu(largest))})
    library = compiled(layoutc.read(model, bounds={"count": (0, 9)}), cuda()).model
    for seed, k in enumerate((9, 3, 3, 3, 0)):
        inputs = {"x": normal(9, seed=seed), "count": np.int64([k])}
        assert_matches(run_in_place(library, inputs), OnnxRuntime(model).run(inputs))
