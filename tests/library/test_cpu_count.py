"""How many threads a context takes by default."""

import ctypes
import subprocess

import numpy as np
import pytest

import layoutc
from layoutc.runtime.abi import SOURCES

CPUS = 2000
# As the kernel of a machine with that many CPUs answers.
AFFINITY = f"""
#include <errno.h>
#include <string.h>
int sched_getaffinity(int process, size_t bytes, void *mask) {{
  if (8 * bytes < {CPUS}) return errno = EINVAL, -1;
  memset(mask, 0, bytes);
  memset(mask, 255, {CPUS} / 8);
  return 0;
}}
"""
UNIFIED = "/ /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
CPU = "/ /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100}


@pytest.fixture(scope="module")
def usable_cpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpus")
    (folder / "affinity.c").write_text(AFFINITY)
    sources = SOURCES / "cpu/cpus.c", "affinity.c"
    command = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", *sources, "-o", "cpus.so"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(folder / "cpus.so").lc_usable_cpus


def test_more_than_1024_cpus_are_counted(usable_cpus, tmp_path):
    assert usable_cpus(bytes(tmp_path)) == CPUS


@pytest.mark.sweep
def test_as_many_threads_may_be_asked_for(built):
    inputs = {"x": np.load(built / "x.npy")}
    one, many = (layoutc.load(built / "net.so", threads=n).run(inputs) for n in (1, 1025))
    np.testing.assert_equal(many, one)


@pytest.mark.parametrize(
    ("group", "mount", "files", "expected"),
    [
        ("0::/a/b", UNIFIED, {"sys/fs/cgroup/a/b/cpu.max": "max 100000"}, CPUS),
        (
            "0::/a/b",
            UNIFIED,
            {"sys/fs/cgroup/a/b/cpu.max": "max 100", "sys/fs/cgroup/a/cpu.max": "250 100"},
            3,
        ),
        ("0::/", UNIFIED, {"sys/fs/cgroup/cpu.max": "150000 100000"}, 2),
        ("3:cpu,cpuacct:/a", CPU, v1("sys/fs/cgroup/cpu", 400), 4),
        ("3:cpu:/", CPU, v1("sys/fs/cgroup/cpu", -1), CPUS),
        # Mounted elsewhere.
        ("0::/a", r"/ /my\040groups rw - cgroup2 none rw", {"my groups/a/cpu.max": "5 1"}, 5),
        ("2:cpuacct,cpu:/a:b", "/ /cg rw - cgroup none rw,cpuacct,cpu", v1("cg/a:b", 600), 6),
        ("2:cpu:/a", "/ /cg rw - cgroup none rw,cpuset", v1("cg/a", 600), CPUS),
        # Only a branch is mounted, as in a container.
        ("3:cpu:/pod/a", "/pod /cg rw - cgroup none rw,cpu", v1("cg/a", 700), 7),
        ("3:cpu:/pods", "/pod /cg rw - cgroup none rw,cpu", v1("cg", 700), CPUS),
    ],
)
def test_a_cgroup_s_quota_is_respected(usable_cpus, tmp_path, group, mount, files, expected):
    overlay = f"20 1 0:20 / / rw - overlay overlay rw,lowerdir={'/layer:' * 1000}"
    described = {
        "proc/self/cgroup": f"7:memory:/other\n{group}",
        "proc/self/mountinfo": f"{overlay}\n30 20 0:26 {mount}",
    }
    for name, text in (files | described).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(bytes(tmp_path)) == expected
