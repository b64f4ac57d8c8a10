"""Libraries for CPUs other than this one, run from C under qemu."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.codegen.cpu.machine import host
from layoutc.codegen.emit.toolchain import find_compiler
from layoutc.runtime.model import manifest_in_use
from tests.networks.small import odd_network
from tests.support import assert_matches, normal

PROGRAM = r"""
#include <stdio.h>
#include "net.h"

int main(void) {
  static float x[NET_INPUT_0_ELEMENTS], features[NET_OUTPUT_0_ELEMENTS];
  static float logits[NET_OUTPUT_1_ELEMENTS], classes[NET_OUTPUT_2_ELEMENTS];
  net_options options = {.size = sizeof options, .threads = 2};
  net_context *context;
  if (fread(x, sizeof x, 1, stdin) != 1) return 100;
  net_status status = net_create(&options, &context);
  void *outputs[] = {features, logits, classes};
  if (!status) status = net_run(context, 2, (const void *[]){x}, outputs);
  fputs(status ? net_status_text(status) : net_describe()->target, stderr);
  fwrite(features, sizeof features, 1, stdout);
  fwrite(logits, sizeof logits, 1, stdout);
  fwrite(classes, sizeof classes, 1, stdout);
  net_destroy(context);
  return status;
}
"""
X = normal(2, 3, 45, 37)


def emulated(target, architecture, cpu, folder, library="net.so"):
    is_foreign = architecture != platform.machine()
    tools = [f"qemu-{architecture}", *[f"{architecture}-linux-gnu-gcc"] * is_foreign]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed; .ci/run installs it")
    model = layoutc.compile(odd_network(2), target=target, output=folder / library)
    assert list(model.inputs) == ["x"]
    (folder / "main.c").write_text(PROGRAM)
    linking = "main.c", library, "-Wl,-rpath,$ORIGIN", "-pthread", "-lm", "-o", "main"
    subprocess.run([*find_compiler(architecture), *linking], cwd=folder, check=True)
    return run_on(architecture, cpu, folder)


def run_on(architecture, cpu, folder):
    root = ["-L", f"/usr/{architecture}-linux-gnu"] * (architecture != platform.machine())
    command = [f"qemu-{architecture}", *root, "-cpu", cpu, folder / "main"]
    return subprocess.run(command, input=X.tobytes(), capture_output=True)


@pytest.mark.parametrize(
    ("target", "architecture", "cpu"),
    [
        ("cpu:aarch64", "aarch64", "cortex-a53"),
        ("cpu:x86-64", "x86_64", "qemu64"),
        ("cpu:avx2", "x86_64", "Haswell"),
    ],
)
def test_it_runs_on_the_oldest_cpu_of_its_target(tmp_path, target, architecture, cpu):
    done = emulated(target, architecture, cpu, tmp_path)
    assert_right(done)


def assert_right(done):
    assert done.returncode == 0, done.stderr
    expected = OnnxRuntime(odd_network(2)).run({"x": X})
    ends = np.cumsum([array.size for array in expected.values()])
    parts = zip(
        expected.items(), np.split(np.frombuffer(done.stdout, np.float32), ends), strict=False
    )
    assert_matches({name: part.reshape(x.shape) for (name, x), part in parts}, expected)


def test_an_older_cpu_is_refused(tmp_path):
    done = emulated("cpu:avx512", "x86_64", "Haswell", tmp_path)
    assert b"this CPU lacks instructions" in done.stderr


@pytest.mark.parametrize("library", ["net.so", pytest.param("net.a", marks=pytest.mark.sweep)])
def test_a_library_for_several_cpus_takes_the_best_that_runs(tmp_path, library):
    newer = emulated("cpu:x86-64,zen4,avx2", "x86_64", "Haswell", tmp_path, library)
    older = run_on("x86_64", "qemu64", tmp_path)
    for done, taken in ((newer, b"cpu:avx2"), (older, b"cpu:x86-64")):
        assert_right(done)
        assert done.stderr.endswith(taken)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs a library for x86-64")
def test_python_profiles_the_variant_in_use(tmp_path, cli):
    net = OnnxWriter()
    source = net.model({"y": net.Conv(net.input("x", [1, 32, 9, 9]), normal(48, 32, 1, 1))})
    path, inputs = tmp_path / "net.so", {"x": normal(1, 32, 9, 9)}
    target = "cpu:avx512, avx2, cpu:x86-64"
    model = layoutc.compile(source, target=target, output=path, dump=tmp_path)
    assert_matches(model.run(inputs), OnnxRuntime(source).run(inputs))
    assert manifest_in_use(path).target == target_named(target).machine.name == host().name
    assert all((tmp_path / name / "00-read.ir").exists() for name in ("avx512", "avx2", "x86-64"))
    assert cli("bench", path, "--profile", "--seconds", 0).returncode == 0


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        ("cpu,avx2", "only named kinds of x86-64"),
        ("cpu:avx2,aarch64", "only named kinds of x86-64"),
        ("cpu:avx2,avx3", "no target 'cpu:avx3'"),
    ],
)
def test_cpus_that_cannot_share_a_library(target, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        target_named(target)


def test_a_foreign_library_says_so_when_it_is_run(tmp_path):
    target, architecture = (
        ("cpu:aarch64", "aarch64") if platform.machine() == "x86_64" else ("cpu:avx2", "x86_64")
    )
    if not shutil.which(f"{architecture}-linux-gnu-gcc"):
        pytest.skip("no cross compiler is installed; .ci/run installs one")
    with pytest.raises(layoutc.LayoutcError, match=f"is for {architecture}, and this machine is"):
        layoutc.compile(odd_network(2), target=target).run({"x": X})


def test_without_a_cross_compiler_the_error_names_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    target = "cpu:aarch64" if platform.machine() == "x86_64" else "cpu:avx2"
    with pytest.raises(layoutc.LayoutcError, match=r"needs a cross compiler.*apt install gcc-"):
        layoutc.compile(odd_network(1), target=target)
