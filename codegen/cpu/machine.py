"""The CPUs that code is generated for."""

import platform
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from tvm.target import Target

from layoutc.errors import BuildError

KIB, MIB = 1 << 10, 1 << 20
CACHE_LINE = 64
LINE = CACHE_LINE // 4  # the float32 elements in one


@dataclass(frozen=True)
class Machine:
    """All that schedules and costs know of a CPU. Rates are per cycle and per core."""

    name: str
    architecture: str
    llvm_cpu: str
    features: tuple[str, ...]  # what a library checks for before it runs
    lanes: int  # float32 elements in a vector
    registers: int
    l2_bytes: int = 512 * KIB
    l3_bytes: int = 16 * MIB
    vector_ports: int = 2
    add_ports: int = 0  # that add vectors while the `vector_ports` multiply
    fma_latency: int = 4
    issue_rate: float = 4  # instructions that it keeps up in a real loop
    l2_rate: float = 32
    l3_rate: float = 14
    memory_rate: float = 5.5
    family: str | None = None  # of the cores that it is tuned for, as `__builtin_cpu_is` has it
    # Optional instructions, as LLVM names them. A library checks for those that it uses.
    extensions: tuple[str, ...] = ()
    # Those of narrower targets, whose libraries it runs too.
    spare_extensions: tuple[str, ...] = field(default=(), compare=False)
    precision: str = "fp32"  # or bf16, if products may round their operands to it
    favours_blocks = True
    overlaps_steps = False

    def can_run(self, other: "Machine") -> bool:
        own = {*self.features, *self.extensions, *self.spare_extensions}
        needed = {*other.features, *other.extensions}
        return self.architecture == other.architecture and own >= needed

    def suits(self, cpu: "Machine") -> bool:
        return cpu.can_run(self) and self.family in (None, cpu.family)

    @property
    def has_x86_vectors(self) -> bool:
        """Whether it is an x86 whose instructions are as wide as its `lanes`."""
        widest = 16 if "avx512bw" in self.features else 8 if "avx2" in self.features else 4
        return self.architecture == "x86_64" and self.lanes == widest

    @property
    def integer_ports(self) -> float:
        """The vector instructions that it keeps up in a mix of integer products and sums."""
        return 2 if self.lanes == 16 or self.architecture != "x86_64" else 2.9

    @property
    def llvm_target(self) -> Target:
        triple = f"{self.architecture}-linux-gnu"
        mattr = [f"+{extension}" for extension in self.extensions]
        target = Target({"kind": "llvm", "mtriple": triple, "mcpu": self.llvm_cpu, "mattr": mattr})
        return target.with_host(target)


_AVX2 = ("avx2", "fma", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# One core of a Xeon gets little from the mesh that joins it to L3 and memory.
_XEON: dict[str, Any] = {
    "l2_bytes": MIB,
    "issue_rate": 2.8,
    "l2_rate": 40,
    "l3_rate": 7,
    "memory_rate": 4,
}

# Best first.
MACHINES = (
    Machine("cpu:avx512", "x86_64", "x86-64-v4", _AVX512, lanes=16, registers=32, **_XEON),
    Machine("cpu:avx2", "x86_64", "x86-64-v3", _AVX2, lanes=8, registers=16),
    Machine("cpu:x86-64", "x86_64", "x86-64", (), lanes=4, registers=16, l2_bytes=256 * KIB),
    Machine("cpu:aarch64", "aarch64", "generic", (), lanes=4, registers=32, l2_bytes=MIB),
)

# Those that are tuned for one family of cores. Each keeps the name of its instruction set.
TUNED = {
    "cpu:zen4": replace(
        MACHINES[0],
        family="amdfam19h",
        vector_ports=1,  # two, but each takes half a vector at a time
        add_ports=1,
        issue_rate=5,
        l2_rate=32,
        l3_rate=18,
        memory_rate=7,
        extensions=("avx512vnni", "avx512bf16"),
    ),
}
# What may follow a target's name, as in cpu:avx512+vnni.
EXTENSIONS = {
    "cpu:avx512": {"vnni": "avx512vnni", "bf16": "avx512bf16"},
    "cpu:avx2": {"vnni": "avxvnni"},
    "cpu:aarch64": {"dotprod": "dotprod"},
}
_FAMILY_19H = "AuthenticAMD", "25"
_LLVM_NAMES = {"bmi1": "bmi", "asimddp": "dotprod"}  # of flags in /proc/cpuinfo


def odd_lines(elements: int, line: int = LINE) -> int:
    """A pitch of an odd number of cache lines, which keeps rows out of each other's cache sets."""
    return (-(-elements // line) | 1) * line


def machine_named(name: str) -> Machine:
    if name == "cpu":
        return host()
    if name in TUNED:
        return TUNED[name]
    base, *added = name.split("+")
    (machine,) = (machine for machine in MACHINES if machine.name == base)
    return replace(machine, extensions=tuple(EXTENSIONS[base][x] for x in sorted(set(added))))


def is_named(name: str) -> bool:
    base, *added = name.split("+")
    known = ["cpu", *(machine.name for machine in MACHINES), *TUNED]
    return base in known and set(added) <= EXTENSIONS.get(base, {}).keys()


@cache
def host() -> Machine:
    """The best instruction set that this CPU has, with its own cache sizes."""
    if platform.system() == "Linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        present = {_LLVM_NAMES.get(flag, flag.replace("_", "")) for flag in flags.split()}
        is_zen = tuple(line.split(":")[1].strip() for line in host_model()[:2]) == _FAMILY_19H
        for machine in (*TUNED.values(), *MACHINES) if is_zen else MACHINES:
            if machine.architecture == platform.machine() and present >= set(machine.features):
                possible = EXTENSIONS.get(machine.name, {}).values()
                extensions = tuple(x for x in possible if x in present)
                spare = tuple(x for x in EXTENSIONS["cpu:avx2"].values() if x in present)
                l2_bytes = _l2_bytes() or machine.l2_bytes
                return replace(
                    machine, l2_bytes=l2_bytes, extensions=extensions, spare_extensions=spare
                )
    raise BuildError(f"layoutc needs Linux on x86-64 or AArch64, not {platform.platform()}")


@cache
def host_model() -> tuple[str, ...]:
    """What tells this CPU from others, as far as its speed goes."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    fields = "vendor_id", "cpu family", "model", "CPU implementer", "CPU part"
    return tuple(line for line in first if line.startswith(fields))


def _l2_bytes() -> int | None:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) * KIB
    except (OSError, ValueError):
        return None
