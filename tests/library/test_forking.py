"""A child that is forked while another thread is at work, as under multiprocessing or gunicorn."""

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen.cache import Cache
from tests.data.sets import pictures, raw, write_lmdb
from tests.forking import assert_passes_in_child, repeating
from tests.networks.small import filters
from tests.support import normal

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_child_runs_a_model_that_was_running(tmp_path, threads):
    """The parent's runs meet a bad index first, which is not the child's."""
    net = OnnxWriter()
    x = net.Gather(net.input("x", [1, 32, 96, 96]), net.input("channels", [32], np.int64), axis=1)
    model = net.model({"y": net.Conv(x, filters(32, 32, 7, 7))})
    layoutc.compile(model, output=tmp_path / "net.so")
    model = layoutc.load(tmp_path / "net.so", threads=threads)
    inputs = {"x": normal(1, 32, 96, 96), "channels": np.arange(32)}
    expected = model.run(inputs)["y"]

    def run_badly():
        with pytest.raises(layoutc.LayoutcError, match="out of range"):
            model.run(inputs | {"channels": np.full(32, 99)})

    with repeating(run_badly):
        for _ in range(5):
            assert_passes_in_child(
                lambda: np.testing.assert_equal(model.run(inputs)["y"], expected)
            )


def test_a_child_loads_a_model_while_another_was_loading(built):
    inputs = {"x": np.load(built / "x.npy")}
    expected = layoutc.load(built / "net.so").run(inputs)

    def load_and_run():
        np.testing.assert_equal(layoutc.load(built / "net.so").run(inputs), expected)

    with repeating(lambda: layoutc.load(built / "net.so")):
        for _ in range(10):
            assert_passes_in_child(load_and_run)


@pytest.mark.parametrize("kind", ["array", "lmdb"])
def test_a_child_finishes_an_epoch_and_starts_another(tmp_path, kind):
    source = images = pictures(600, 8, 8)
    if kind == "lmdb":
        write_lmdb(source := tmp_path / "lmdb", map(raw, images, range(600)))
    data = layoutc.batches(source, 100, prefetch_mb=0)
    epoch = iter(data)

    def read_on():
        np.testing.assert_equal(np.concatenate([x for x, _ in epoch]), images[100:])
        np.testing.assert_equal(np.concatenate([x for x, _ in data]), images)

    with repeating(lambda: list(data)):
        next(epoch)
        for _ in range(3):
            assert_passes_in_child(read_on)
    read_on()


def test_a_child_uses_the_cache_while_another_was_writing(monkeypatch, tmp_path):
    monkeypatch.setenv("LAYOUTC_CACHE", str(tmp_path))
    cache = Cache("times")

    def put_and_get():
        cache.put({"child": b"value"})
        assert cache.get(["child"]) == {"child": b"value"}

    with repeating(lambda: cache.put({str(key): bytes(5000) for key in range(100)})):
        for _ in range(5):
            assert_passes_in_child(put_and_get)
