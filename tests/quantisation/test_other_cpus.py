"""Exact sums by the real instructions of other CPUs, under qemu."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter
from layoutc.codegen.emit.toolchain import find_compiler
from layoutc.ir import interpret
from tests.quantisation.test_kernels import extremes
from tests.support import normal

PROGRAM = r"""
#include <stdio.h>
#include "net.h"
int main(void) {
  static unsigned char x[NET_INPUT_0_ELEMENTS];
  static int y[NET_OUTPUT_0_ELEMENTS];
  net_context *context;
  if (fread(x, sizeof x, 1, stdin) != 1) return 100;
  net_status status = net_create(0, &context);
  if (!status) status = net_run(context, 1, (const void *[]){x}, (void *[]){y});
  fputs(net_status_text(status), stderr);
  fwrite(y, sizeof y, 1, stdout);
  return status;
}
"""
X = ~extremes((1, 32, 12, 12), np.uint8)


def network():
    """An integer conv with a stride and one without, and a binary one."""
    net = OnnxWriter()
    x, zero, same = net.input("x", X.shape, np.uint8), np.uint8(3), {"pads": [1] * 4}
    signs = net.Sign(net.DequantizeLinear(x, np.float32(1), np.uint8(0)))
    sums = (
        net.ConvInteger(x, extremes((32, 32, 3, 3), np.int8), zero, **same),
        net.ConvInteger(x, extremes((32, 32, 3, 3), np.int8), zero, strides=[2, 2], **same),
        net.Cast(net.Conv(signs, np.sign(normal(32, 32, 3, 3)), **same), to=6),
    )
    return net.model({"y": net.Concat(*map(net.Flatten, sums), axis=1)})


def run(folder, target, architecture, cpu):
    is_foreign = architecture != platform.machine()
    tools = [f"qemu-{architecture}", *[f"{architecture}-linux-gnu-gcc"] * is_foreign]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed; .ci/run installs it")
    layoutc.compile(network(), target=target, output=folder / "net.so", dump=folder / "ir")
    (folder / "main.c").write_text(PROGRAM)
    linking = "main.c", "net.so", "-Wl,-rpath,$ORIGIN", "-o", "main"
    subprocess.run([*find_compiler(architecture), *linking], cwd=folder, check=True)
    root = ["-L", f"/usr/{architecture}-linux-gnu"] * is_foreign
    command = [f"qemu-{architecture}", *root, "-cpu", cpu, folder / "main"]
    return subprocess.run(command, input=X.tobytes(), capture_output=True)


@pytest.mark.parametrize(
    ("target", "architecture", "cpu", "algorithms"),
    [
        ("cpu:aarch64+dotprod", "aarch64", "neoverse-n1", ["int8", "binary"]),
        pytest.param("cpu:aarch64", "aarch64", "cortex-a53", ["int16"], marks=pytest.mark.sweep),
        pytest.param("cpu:x86-64", "x86_64", "qemu64", ["int16"], marks=pytest.mark.sweep),
        pytest.param("cpu:avx2", "x86_64", "Haswell", ["binary"], marks=pytest.mark.sweep),
    ],
)
def test_the_sums_are_exact(tmp_path, target, architecture, cpu, algorithms):
    done = run(tmp_path, target, architecture, cpu)
    assert done.returncode == 0, done.stderr
    selected = max((tmp_path / "ir").iterdir()).read_text()
    assert all(f" by {name}(" in selected for name in algorithms)
    expected = interpret(layoutc.read(network()), {"x": X})["y"]
    np.testing.assert_array_equal(np.frombuffer(done.stdout, np.int32), expected.ravel())


@pytest.mark.sweep
def test_a_cpu_without_dot_products_is_refused(tmp_path):
    assert (
        b"lacks instructions"
        in run(tmp_path, "cpu:aarch64+dotprod", "aarch64", "cortex-a53").stderr
    )
