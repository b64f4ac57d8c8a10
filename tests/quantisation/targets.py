"""CPUs with instructions that this one may lack, which then run as plain arithmetic."""

from dataclasses import replace

from layoutc.codegen.cpu import cpu_target, machine_named

HOST = machine_named("cpu")


def emulated(*extensions, **fields):
    """Vectors that are not this CPU's own make every instruction fall back."""
    lanes, registers = (8, 16) if HOST.lanes == 16 else (16, 32)
    return cpu_target(
        replace(HOST, lanes=lanes, registers=registers, extensions=extensions, **fields)
    )


INTEGER_CPUS = {
    "host": cpu_target(HOST),
    "host without extensions": cpu_target(replace(HOST, extensions=())),
    "plain": emulated(),
    "vnni": emulated("avx512vnni"),
    "dotprod": emulated("dotprod"),
}
BF16 = emulated("avx512bf16", precision="bf16", add_ports=1, vector_ports=1)
if "avx512bf16" in HOST.extensions:
    BF16 = cpu_target(replace(HOST, precision="bf16", add_ports=1, vector_ports=1))
