import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import pytest

import layoutc
from layoutc.codegen.cache import Cache, cache_path
from layoutc.codegen.cpu.emit import emitter
from tests.networks.small import twin

WRITER = """
import sys
from layoutc.codegen.cache import Cache
for at in range(int(sys.argv[2])):
    Cache("times").put({f"{sys.argv[1]} {at} {n}": bytes([at % 256]) * 5000 for n in range(9)})
    print(at, flush=True)
"""


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LAYOUTC_CACHE", str(tmp_path / "cache"))


def writer(name, count):
    command = [sys.executable, "-W", "error:cannot use", "-c", WRITER, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_compiling_again_builds_no_kernel_and_gives_the_same_bytes(tmp_path, monkeypatch):
    layoutc.compile(twin(False), output=tmp_path / "net.so")
    first = (tmp_path / "net.so").read_bytes()
    monkeypatch.setattr(emitter, "object_code", None)
    layoutc.compile(twin(False), output=tmp_path / "net.so")
    assert (tmp_path / "net.so").read_bytes() == first


def test_two_writers_at_once_lose_nothing():
    with writer("a", 100) as a, writer("b", 100) as b:
        a.communicate(), b.communicate()
    assert (a.returncode, b.returncode) == (0, 0)
    keys = [f"{name} {at} 8" for name in "ab" for at in range(100)]
    assert len(Cache("times").get(keys)) == 200


def test_a_killed_writer_leaves_whole_writes():
    with writer("a", 10**6) as process:
        while int(process.stdout.readline()) < 20:
            pass
        process.kill()
    found = Cache("times").get(f"a {at} {n}" for at in range(2000) for n in range(9))
    assert len(found) >= 21 * 9
    assert len(found) % 9 == 0


@pytest.mark.parametrize("start", [0, 100, 4096])
def test_a_damaged_file_is_put_aside(start):
    cache = Cache("times")
    cache.put({"key": b"old"})
    content = cache_path().read_bytes()
    cache_path().write_bytes(content[:start] + b"\xff" * (len(content) - start))
    with pytest.warns(UserWarning, match="damaged"):
        assert cache.get(["key"]) == {}
    cache.put({"key": b"new"})
    assert cache.get(["key"]) == {"key": b"new"}
    assert cache_path().with_suffix(".damaged").exists()


def assert_survives_flips(bits_at):
    """A flip may cost values, but gives no wrong one, and never leaves the cache unusable."""
    stored = {"kernels": {"a": b"code", "b": b"more"}, "times": {"c": b"[1.5]"}}
    for table, values in stored.items():
        Cache(table).put(values)
    whole = cache_path().read_bytes()

    def compile():
        for table, values in stored.items():
            assert Cache(table).get(values).items() <= values.items()
            Cache(table).put(values)

    for at in range(len(whole)):
        for bit in bits_at(whole, at):
            cache_path().write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
            with warnings.catch_warnings():
                warnings.filterwarnings("error")
                warnings.filterwarnings("ignore", "the cache was damaged")
                compile()


def test_a_flipped_bit_stops_nothing():
    assert_survives_flips(lambda whole, at: [at % 8] if at < 128 or whole[at] else [])


@pytest.mark.sweep
def test_no_flipped_bit_of_the_whole_file_stops_anything():
    assert_survives_flips(lambda whole, at: range(8) if any(whole[at:][:9]) else [at % 8])


def test_a_changed_value_is_not_believed():
    Cache("kernels").put({"a": b"code", "b": b"more"})
    cache_path().write_bytes(cache_path().read_bytes().replace(b"code", b"c0de"))
    assert Cache("kernels").get(["a", "b"]) == {"b": b"more"}


def test_the_oldest_kernels_make_room(monkeypatch):
    monkeypatch.setattr("layoutc.codegen.cache._MAX_KERNELS", 3)
    for key in "abcde":
        Cache("kernels").put({key: b"code"})
    with closing(sqlite3.connect(cache_path())) as database:
        assert sorted(database.execute("SELECT key FROM kernels")) == [("c",), ("d",), ("e",)]


def test_a_folder_that_cannot_be_made_only_warns(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.warns(UserWarning, match="LAYOUTC_CACHE"):
        assert layoutc.compile(twin(False)).outputs
