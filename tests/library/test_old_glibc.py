"""A library loads on a glibc far older than that of the machine that built it."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import layoutc
from bench.writer import OnnxWriter

UNARY = "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Exp Log Floor Ceil Round"
PROGRAM = r"""
#include <stdio.h>
#include "net.h"

int main(void) {
  float x[NET_INPUT_0_ELEMENTS] = {7}, y[NET_INPUT_1_ELEMENTS] = {2}, z[NET_OUTPUT_0_ELEMENTS];
  net_context *context;
  if (net_create(&(net_options){.size = sizeof(net_options), .threads = 2}, &context)) return 1;
  if (net_run(context, 1, (const void *[]){x, y}, (void *[]){z})) return 2;
  net_destroy(context);
  printf("%g", z[0]);
}
"""


def calling_libm():
    net, outputs = OnnxWriter(), {}
    for dtype in (np.float32, np.float64):
        x = net.input(f"x{dtype.__name__}", [4], dtype)
        total = net.Mod(net.Pow(x, x), x, fmod=1)
        for op in UNARY.split():
            total = net.Add(total, getattr(net, op)(x))
        outputs[dtype.__name__] = total
    return net.model(outputs)


def power_and_remainder(size, dtype):
    net = OnnxWriter()
    x, y = net.input("x", [1, size], dtype), net.input("y", [1, size], dtype)
    return net.model({"z": net.Concat(net.Pow(x, y), net.Mod(x, y, fmod=1), axis=1)})


def needs(library):
    """Each function that the library imports, with the file and the version that it asks for."""
    listing = subprocess.check_output(["readelf", "-W", "-V", "--dyn-syms", library], text=True)
    files = {}
    for file, block in re.findall(r"File: (\S+).*((?:\n.*Name: .*)+)", listing):
        files |= dict.fromkeys(re.findall(r"Version: (\d+)", block), file)
    imports = re.findall(r"GLOBAL .* UND (\w+)(?:@(\S+) \((\d+)\))?", listing)
    return {name: (files.get(number), version) for name, version, number in imports}


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:aarch64", "cuda:sm_80"])
def test_nothing_later_than_glibc_2_28_is_needed(tmp_path, target):
    architecture = {"cpu:x86-64": "x86_64", "cpu:aarch64": "aarch64"}.get(target)
    is_foreign = architecture not in (None, platform.machine())
    if is_foreign and not shutil.which(f"{architecture}-linux-gnu-gcc"):
        pytest.skip("no cross compiler is installed; .ci/run installs one")
    model = calling_libm() if architecture else power_and_remainder(4, np.float32)
    layoutc.compile(model, target=target, output=tmp_path / "net.so")

    imported = needs(tmp_path / "net.so")
    homes = {"pthread_create": "libpthread.so.0", "pow": "libm.so.6", "fmodf": "libm.so.6"}
    if not architecture:
        homes = {"dlopen": "libdl.so.2", "dlsym": "libdl.so.2"}
    assert {name: imported[name][0] for name in homes} == homes
    for name, (_, version) in imported.items():
        assert version.startswith("GLIBC_2.") and int(version.split(".")[1]) <= 28, name
    # From glibc 2.38 on, these would be compiled to their __isoc23 names.
    assert not [name for name in imported if re.search(r"scanf|strto[ul]|ato[il]", name)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_first_versions_of_libm_agree_on_special_values(dtype):
    values = [0.0, -0.0, 1, -1, 3, -3, 0.5, -1e30, -1e-30, 101, -101, np.inf, -np.inf, np.nan]
    x, y = (grid.reshape(1, -1).astype(dtype) for grid in np.meshgrid(values, values))
    actual = layoutc.compile(power_and_remainder(x.size, dtype)).run({"x": x, "y": y})["z"]
    with np.errstate(all="ignore"):
        expected = np.concatenate([np.power(x, y), np.fmod(x, y)], axis=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_flags_that_need_a_later_glibc_are_warned_of(tmp_path, monkeypatch):
    if tuple(map(int, platform.libc_ver()[1].split(".")[:2])) < (2, 30):
        pytest.skip("this glibc has nothing later")
    (tmp_path / "late.h").write_text(
        "int gettid(void);\n__attribute__((used)) static int late(void) { return gettid(); }\n"
    )
    monkeypatch.setenv("CC", f"cc -include {tmp_path / 'late.h'}")
    with pytest.warns(UserWarning, match=r"need GLIBC_2\.30, so it will not load on glibc 2\.28"):
        layoutc.compile(power_and_remainder(4, np.float32))


@pytest.mark.sweep
def test_it_runs_on_an_old_glibc(tmp_path):
    """LAYOUTC_OLD_SYSROOT names one, such as that of conda-forge's sysroot_linux-64=2.17."""
    if not (named := os.environ.get("LAYOUTC_OLD_SYSROOT")):
        pytest.skip("LAYOUTC_OLD_SYSROOT is not set")
    layoutc.compile(power_and_remainder(4, np.float32), output=tmp_path / "net.so")
    (tmp_path / "main.c").write_text(PROGRAM)
    old = f"--sysroot={named}", f"-B{named}/usr/lib64", f"-L{named}/usr/lib64", f"-L{named}/lib64"
    subprocess.run(["cc", *old, "main.c", "net.so", "-o", "main"], cwd=tmp_path, check=True)
    (loader,) = Path(named, "lib64").glob("ld-linux*")
    command = [loader, "--library-path", f"{loader.parent}:{tmp_path}", tmp_path / "main"]
    assert subprocess.check_output(command, text=True) == "49"
