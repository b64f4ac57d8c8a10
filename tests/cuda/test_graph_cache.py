"""Running one library at many sizes: when graphs are recorded, replayed and evicted."""

import ctypes
import itertools
import re

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from tests.cuda.arrays import application
from tests.support import assert_matches, compiled, normal

pytestmark = [pytest.mark.xdist_group("cuda graph cache"), pytest.mark.usefixtures("no_leaks")]

GRAPHS = 64  # that a context keeps
SHAPES = {"x": (3, (1, 400))}
LAUNCH, RECORD, REPLAY = "cuLaunchKernel", "cuGraphInstantiateWithFlags", "cuGraphLaunch"
EVICT, LOAD, ALLOCATE = "cuGraphExecDestroy", "cuModuleLoadData", "cuMemAlloc_v2"


def two_steps(net, x):
    return net.CumSum(net.Softmax(x), np.int64(1))


def network():
    net = OnnxWriter()
    return net.model({"y": two_steps(net, net.input("x", [3, "width"]))})


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "net.so"
    layoutc.compile(layoutc.read(network(), shapes=SHAPES), target="cuda:sm_80", output=path)
    return path


@pytest.fixture(scope="module")
def reference():
    return OnnxRuntime(network())


@pytest.fixture
def calls_at(library, driver, reference):
    """Runs a new context at some widths, checks the results, and gives the calls that it took."""
    model, seeds = layoutc.load(library), itertools.count()
    model.run({"x": normal(3, 400)})

    def run(*widths):
        with driver.counting(LAUNCH, RECORD, REPLAY, EVICT, LOAD, ALLOCATE) as calls:
            for width in widths:
                inputs = {"x": normal(3, width, seed=next(seeds))}
                assert_matches(model.run(inputs), reference.run(inputs))
        return {name: count for name, count in calls.items() if count}

    yield run
    model = None  # pytest keeps `run` until after the check for leaks


def test_a_new_size_is_launched_and_a_repeated_one_replayed(calls_at):
    assert calls_at(5, 17) == {LAUNCH: 4}
    assert calls_at(5, 17) == {RECORD: 2, REPLAY: 2}
    assert calls_at(17, 5, 5, 17) == {REPLAY: 4}


def test_the_least_recently_used_graph_makes_room(calls_at):
    for width in range(1, GRAPHS + 1):
        calls_at(width, width)
    assert calls_at(1) == {REPLAY: 1}
    assert calls_at(100, 100) == {LAUNCH: 2, RECORD: 1, REPLAY: 1, EVICT: 1}
    assert calls_at(1, 3, 100) == {REPLAY: 3}
    assert REPLAY not in calls_at(2)


def test_sizes_that_come_once_evict_nothing(calls_at):
    calls_at(1, 1)
    assert calls_at(*range(2, 400)) == {LAUNCH: 2 * 398}
    assert calls_at(1) == {REPLAY: 1}


def test_a_cycle_of_too_many_sizes_keeps_its_graphs(calls_at):
    cycle = range(1, GRAPHS + 11)
    calls_at(*cycle, *cycle)
    assert calls_at(*cycle) == {REPLAY: GRAPHS, LAUNCH: 2 * 10}


def test_a_run_does_without_a_graph_that_does_not_fit(calls_at, driver):
    with driver.configured(memory=0):
        assert REPLAY not in calls_at(5, 5, 5)
    assert "no room for a graph" in driver.take_errors()
    assert calls_at(5)[REPLAY] == 1


@pytest.mark.parametrize("runs_before", [0, 1, 2])
def test_whichever_call_fails_the_context_goes_on(library, driver, reference, runs_before):
    model, failed = layoutc.load(library), set()
    model.run({"x": normal(3, 400)})
    for number in itertools.count(1):
        inputs = {"x": normal(3, number)}
        for _ in range(runs_before):
            model.run(inputs)
        try:
            with driver.configured(failing_call=number):
                model.run(inputs)
            break
        except layoutc.LayoutcError as error:
            call = re.search(r"(cu[A-Za-z0-9]+)(_v2)?: as asked\n$", driver.take_errors())[1]
            assert f"{call} returned" in str(error)
            failed.add(call)
        for _ in range(3):
            assert_matches(model.run(inputs), reference.run(inputs))
    assert [LAUNCH, RECORD, REPLAY][runs_before] in failed


def test_arrays_on_the_device_are_used_in_place_at_any_size(library, driver, reference):
    model = layoutc.load(library)
    with application(driver) as app:
        for seed, width in enumerate((7, 30, 7, 7, 7)):
            values = normal(3, width, seed=seed)
            x, y = app.array(values), app.array(np.zeros_like(values))
            with driver.counting(RECORD, "cuMemcpyAsync") as calls:
                model.run({"x": x}, outputs={"y": y}, stream=app.stream.value)
            assert calls == {RECORD: seed == 2, "cuMemcpyAsync": 0}
            assert_matches({"y": y.numpy()}, reference.run({"x": values}))


@pytest.fixture
def in_c(library, driver):
    """The library's `enqueue_shaped` and `wait`, on an application's stream."""
    net, context = ctypes.CDLL(library), ctypes.c_void_p()
    assert net.net_create(None, ctypes.byref(context)) == 0
    with application(driver) as app:

        def enqueue(x, y):
            arrays = np.int64(x.shape), x, y
            pointers = [(ctypes.c_void_p * 1)(array.ctypes.data) for array in arrays]
            return net.net_enqueue_shaped(context, *pointers, None, app.stream)

        yield enqueue, lambda: net.net_wait(context)
    net.net_destroy(context)


def test_a_graph_may_be_evicted_while_it_waits_on_a_stream(in_c, driver, reference):
    enqueue, wait = in_c
    runs = [normal(3, 1 + at // 2, seed=at) for at in range(2 * GRAPHS + 6)]
    results = list(map(np.zeros_like, runs))
    with driver.counting(EVICT) as calls:
        assert not any(map(enqueue, runs, results))
    assert calls[EVICT] == 3
    assert not results[0].any(), "enqueueing does not wait"
    assert wait() == 0
    for x, y in zip(runs, results, strict=True):
        assert_matches({"y": y}, reference.run({"x": x}))


def test_a_refused_shape_writes_nothing(in_c, driver, reference):
    (enqueue, wait), y = in_c, np.zeros((3, 401), np.float32)
    with driver.counting(LAUNCH, REPLAY, "cuMemcpyAsync") as calls:
        assert enqueue(normal(3, 401), y) != 0
    assert not any(calls.values())
    x, y = normal(3, 9), np.zeros((3, 9), np.float32)
    assert enqueue(x, y) == wait() == 0
    assert_matches({"y": y}, reference.run({"x": x}))


def test_the_steps_around_a_random_one_are_replayed(cuda, driver):
    net = OnnxWriter()
    before = two_steps(net, net.input("x", [3, "width"]))
    noisy = net.Add(before, net.RandomUniformLike(before, seed=1.0))
    graph = layoutc.read(net.model({"y": two_steps(net, noisy)}), shapes=SHAPES)
    model, on_cpu = compiled(graph, cuda()).model, compiled(graph).model
    for _ in range(3):
        with driver.counting(RECORD, REPLAY) as calls:
            assert_matches(model.run({"x": normal(3, 9)}), on_cpu.run({"x": normal(3, 9)}))
    assert calls == {RECORD: 0, REPLAY: 2}


def test_a_loop_records_its_body_once(cuda, driver):
    """Each trip's row goes to another address, and only the step that puts it there knows."""
    body = OnnxWriter()
    _, going = body.input("trip", [], np.int64), body.input("going", [], bool)
    carried = two_steps(body, body.input("carried", [3, 9]))
    graph = body.model({"still going": going, "next": carried, "row": carried}).graph
    net = OnnxWriter()
    trips, x = net.input("trips", [], np.int64), net.input("x", [3, 9])
    _, rows = net.node("Loop", trips, "", x, results=2, body=graph)
    model = net.model({"rows": rows})
    library = compiled(layoutc.read(model, bounds={"trips": (0, 300)}), cuda()).model
    inputs = {"trips": np.array(2 * GRAPHS), "x": normal(3, 9)}
    library.run(inputs), library.run(inputs)
    with driver.counting(RECORD, REPLAY) as calls:
        assert_matches(library.run(inputs), OnnxRuntime(model).run(inputs))
    assert calls[RECORD] == 0
    assert calls[REPLAY] >= 2 * GRAPHS
