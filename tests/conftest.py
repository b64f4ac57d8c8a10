import gc
import signal
import subprocess
import sys

import pytest

from layoutc.cli import main
from layoutc.codegen import target_named
from tests import standin


def pytest_collection_finish():
    """Hundreds of tests collect garbage, and would each walk all that is imported by now."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYOUTC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def driver():
    """The stand-in for NVIDIA's driver. A test fails if the driver objected to anything."""
    driver = standin.driver()
    yield driver
    errors = driver.take_errors()
    gc.collect()
    assert not errors


@pytest.fixture
def cuda(driver):
    """Gives a CUDA target, and makes the stand-in such a GPU."""

    def target(precision="fp32", arch="sm_80"):
        driver.settings.capability = int(arch.removeprefix("sm_").removesuffix("a"))
        return target_named(f"cuda:{arch}", precision)

    with driver.configured(capability=driver.settings.capability):
        yield target


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    return target_named("cpu") if request.param == "cpu" else request.getfixturevalue("cuda")()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which is much the quicker."""

    def run(*arguments, cwd=".", **environment):
        monkeypatch.chdir(cwd)
        monkeypatch.setattr(sys, "argv", ["layoutc", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SystemExit) as exit:
            main()
        return subprocess.CompletedProcess(arguments, exit.value.code, *capsys.readouterr())

    return run
