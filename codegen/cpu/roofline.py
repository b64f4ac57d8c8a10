"""This machine's roofline, measured: the most that it can multiply, and read from memory."""

import ctypes
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layoutc.codegen.cpu.emit.llvm import object_code
from layoutc.codegen.cpu.loops.register_tile import reduce_tile
from layoutc.codegen.cpu.machine import Machine, host
from layoutc.codegen.emit.toolchain import find_compiler, run_compiler
from layoutc.codegen.kernel.routine import Routine
from layoutc.codegen.tir.builder import UNROLLED, Code
from layoutc.ir import DType, TensorType

_STREAMS, _STREAM_FLOATS = 8, 1 << 23  # for each thread, far more than a cache holds
_CHAINS, _STEPS = 12, 1 << 22
_TRIES = 9


@dataclass(frozen=True)
class Roofline:
    """Peak rates of arithmetic and of reading memory."""

    gflops: float
    gigabytes: float  # a second


def measure_roofline(threads: int) -> Roofline:
    machine = host()
    arrays = [np.ones(_STREAMS * _STREAM_FLOATS + 16, np.float32) for _ in range(threads)]
    arrays = [x[-x.ctypes.data % 64 // 4 :] for x in arrays]

    def rate(write: Callable[[Code, Routine, Machine], None], amount: int) -> float:
        probe, seconds = _probe(write, machine), []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(_TRIES):
                started = time.perf_counter()
                list(pool.map(probe, (x.ctypes.data for x in arrays)))
                seconds.append(time.perf_counter() - started)
        return threads * amount / min(seconds) / 1e9

    flops = 2 * _CHAINS * _STEPS * machine.lanes
    return Roofline(rate(_multiply, flops), rate(_read, 4 * _STREAMS * _STREAM_FLOATS))


def _multiply(code: Code, routine: Routine, machine: Machine) -> None:
    """Independent chains that stay in registers, and at 1."""
    (data,), lanes = routine.outputs, machine.lanes
    held = code.local([_CHAINS + 1, lanes], "float32")
    for row, lane in code.tile(_CHAINS + 1, lanes, lanes):
        is_last = (row // _CHAINS).astype("float32")
        code.store(held, [row, lane], data[0, row * lanes + lane] - is_last)
    with code.loop(_STEPS), code.loop(_CHAINS, kind=UNROLLED) as row:
        for lane in code.vectors(lanes, lanes):
            code.store(held, [row, lane], held[row, lane] * held[_CHAINS, lane] + held[row, lane])
    for row, lane in code.tile(_CHAINS, lanes, lanes):
        data.store(code, [0, row * lanes + lane], held[row, lane])


def _read(code: Code, routine: Routine, machine: Machine) -> None:
    """Several streams at once keep the most loads in flight."""
    (data,), lanes = routine.outputs, machine.lanes
    sums = reduce_tile(
        code,
        (_STREAMS, lanes),
        lanes,
        [_STREAM_FLOATS // lanes],
        lambda row, lane, at: data[row, at[0] * lanes + lane],
    )
    for row, lane in code.tile(_STREAMS, lanes, lanes):
        data.store(code, [row, lane], sums(row, lane) / (_STREAM_FLOATS // lanes))


def _probe(
    write: Callable[[Code, Routine, Machine], None], machine: Machine
) -> Callable[[int], None]:
    routine = Routine([], [TensorType.plain(DType.f32, (_STREAMS, _STREAM_FLOATS))])
    with routine.launch() as code:
        write(code, routine, machine)
    with tempfile.TemporaryDirectory() as folder:
        (launch,) = routine.launches
        Path(folder, "probe.o").write_bytes(object_code(launch.function, "probe", machine))
        run_compiler(find_compiler(), ["-shared", "probe.o", "-o", "probe.so"], Path(folder))
        function = ctypes.CDLL(f"{folder}/probe.so").probe
    return lambda address: function(ctypes.c_void_p(address), ctypes.c_int64(0))
