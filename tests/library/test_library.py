"""The shared library and its header, as C programs and the commands see them."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import numpy as np
import pytest

import layoutc
from bench import demo
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from tests.support import assert_matches, assert_matches_onnxruntime, cli, normal

PROGRAM = r"""
#include <stdio.h>
#include "net.h"

int main(void) {
  static float x[NET_INPUT_0_ELEMENTS], y[NET_OUTPUT_0_ELEMENTS];
  const void *inputs[] = {x}, *missing[] = {NULL};
  void *outputs[] = {y};
  const net_info *info = net_describe();
  net_options negative = {sizeof negative, -1, 0};
  net_context *context;
  if (net_create(&negative, &context) != NET_BAD_ARGUMENT || context) return 1;
  if (net_create(NULL, &context) != NET_OK) return 2;
  if (net_run(context, 1, missing, outputs) != NET_BAD_ARGUMENT) return 3;
  if (net_run(context, -1, inputs, outputs) != NET_BAD_BATCH) return 4;
  if (net_run(context, 1, inputs, outputs) != NET_OK) return 5;
  net_destroy(context);
  if (*net_driver_error()) return 6;
  printf("%s %d %g", info->outputs[0]->name, (int)info->outputs[0]->shape[1], y[0]);
  printf(" %s", info->layoutc_version);
  return 0;
}
"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_it_needs_only_libc(built):
    needed = [line.split()[0] for line in output_of("ldd", built / "net.so").splitlines()]
    assert "libc.so.6" in needed
    assert all(re.search(r"lib(c|m|pthread|dl)\.so|ld-linux|linux-vdso", x) for x in needed)


def test_it_exports_only_prefixed_symbols(built):
    listing = output_of("nm", "-D", "--defined-only", built / "net.so")
    exported = {line.split()[-1] for line in listing.splitlines()}
    functions = (
        "create",
        "describe",
        "destroy",
        "driver_error",
        "enqueue",
        "enqueue_shaped",
        "output_shapes",
        "run_shaped",
        "shape_error",
        "instrument",
        "run",
        "status_text",
        "wait",
    )
    assert exported == {f"net_{function}" for function in functions}


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11")])
def test_a_strict_program_uses_it(built, tmp_path, compiler):
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{built}", f"-Wl,-rpath,{built}"
    output_of(*compiler, *flags, "main.c", built / "net.so", "-o", "main", cwd=tmp_path)
    assert output_of(tmp_path / "main") == f"y 8 0.5 {layoutc.__version__}"


def test_the_command_and_a_library_tell_the_installed_version(cli, built):
    installed = metadata.version("layoutc")
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"layoutc {installed}\n")
    assert layoutc.load(built / "net.so").layoutc_version == installed


def test_run_saves_the_outputs_without_importing_the_compiler(built, tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    saved = tmp_path / "out.npz"
    done = cli("run", "net.so", "--input", "x=x.npy", "-o", saved, cwd=built, env=environment)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "cffi" in imported
    assert not imported & {"onnx", "tvm", "tvm_ffi"}
    expected = OnnxRuntime(built / "net.onnx").run({"x": np.load(built / "x.npy")})
    assert_matches(dict(np.load(saved)), expected)


def test_bench_reports_json(built):
    report = json.loads(cli("bench", built / "net.so", "--seconds", 0, "--json").stdout)
    assert report.keys() == {"threads", "runs", "median_ms", "min_ms"}


def test_shape_outputs_and_name_are_obeyed(built, tmp_path):
    options = "--shape", "x=4x3x7x8", "--outputs", "conv0", "--name", "other"
    cli("compile", built / "net.onnx", *options, cwd=tmp_path, check=True)
    assert layoutc.load(tmp_path / "net.so").outputs["conv0"].shape == (4, 8, 5, 6)
    assert "other_run(" in (tmp_path / "net.h").read_text()


def test_a_terminal_gets_a_progress_bar(built, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "layoutc", "compile", built / "net.onnx"]
    shown, environment = b"", os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=terminal, cwd=tmp_path, env=environment):
        os.close(terminal)
        with suppress(OSError):  # how a terminal says that it has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert re.search(r"Building kernels.*\d+%", shown.decode())


def test_outputs_may_be_inputs_constants_or_each_other():
    net = OnnxWriter()
    x = net.input('*/ "x" \\ é', [2, 3])
    y = net.Relu(x)
    outputs = {
        "x": x,
        "c": net.constant(normal(4)),
        "y": y,
        "again": y,
        "flat": net.Flatten(y, axis=0),
    }
    assert_matches_onnxruntime(net.model(outputs))


def test_the_demo_runs_offline_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "trained_weights", lambda: None)
    demo.main(tmp_path)
    assert re.search(r"seeded weights.*class \d+.*onnxruntime", capsys.readouterr().out, re.DOTALL)
