"""The stand-in passes small kernels that are right, and names the race in each faulty one."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.evidence.compilers import nvcc_ptx
from tests.evidence.device import Kernel, RefusedError, opened

THREADS = 96
OWN = np.arange(THREADS)


@pytest.fixture
def device(driver):
    with opened(driver) as device:
        yield device


def kernel_named(name):
    return Kernel(nvcc_ptx(Path(__file__).with_name("races.cu"), "sm_90"), name, THREADS)


def zeros(device):
    return device.array(np.zeros(6 * THREADS, np.int32))


def run(device, name, blocks, fault):
    data, flags, result = (zeros(device) for _ in range(3))
    device.launch(kernel_named(name), (blocks,), data, flags, result, fault)
    return data.numpy()[:THREADS], result.numpy()[:THREADS]


@pytest.mark.parametrize(
    ("name", "blocks", "data", "result"),
    [
        ("exchange_in_global", 1, OWN, (OWN + 32) % THREADS + (OWN ^ 1)),
        ("exchange_in_shared", 1, 0, (OWN + 32) % THREADS + (OWN ^ 1)),
        ("bytes", 4, 0x01010101, 0),
        ("named_barriers", 1, 0, 7 * (OWN >= 32)),
        ("shift_between_blocks", 5, 1, 0),
        ("parts_by_fences", 5, 1, 15),
        ("parts_by_acq_rel", 5, 1, 15),
        ("polling", 1, 7 * (OWN == 0), 7 * (OWN == 0)),
    ],
)
def test_a_kernel_without_a_fault_passes(device, name, blocks, data, result):
    for found, expected in zip(run(device, name, blocks, 0), (data, result), strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "blocks", "fault", "objection"),
    [
        *(
            (f"exchange_in_{space}", 1, fault, f"race in {space} memory: a thread {what}")
            for space in ("global", "shared")
            for fault, what in [
                (1, "writes what another lane of its warp writes"),
                (2, "writes what another warp reads"),
                (3, "(writes|reads) what another warp (reads|writes)"),
                (4, "reads what another lane of its warp writes"),
            ]
        ),
        ("bytes", 4, 1, "writes what another block writes"),
        ("named_barriers", 1, 1, "reads what another warp writes"),
        ("named_barriers", 1, 2, "writes what another warp reads"),
        ("named_barriers", 1, 3, "deadlock; warp 0 waits at bar.sync"),
        ("shift_between_blocks", 5, 1, "writes what another block reads"),
        ("shift_between_blocks", 5, 2, "reads what another block writes"),
        *(
            (name, 5, fault, "reads what another block writes")
            for name, faults in [
                ("parts_by_fences", (1, 2, 3, 5, 7)),
                ("parts_by_acq_rel", (1, 2, 3)),
            ]
            for fault in faults
        ),
        ("parts_by_fences", 5, 4, "a non-coherent load reads what the launch writes"),
        ("parts_by_fences", 5, 6, "writes what another warp writes"),
        ("polling", 1, 1, "reads what another warp writes"),
        ("polling", 1, 2, "deadlock; warp 0 waits"),
    ],
)
def test_a_fault_is_named(device, name, blocks, fault, objection):
    with pytest.raises(RefusedError, match=objection):
        run(device, name, blocks, fault)


@pytest.fixture
def arrays(device):
    """Three, which all streams may use."""
    arrays = [zeros(device) for _ in range(3)]
    device.wait()
    return arrays


@pytest.fixture
def other_stream(device):
    stream = ctypes.c_void_p()
    device.call("cuStreamCreate", ctypes.byref(stream), 1)
    yield stream
    device.call("cuStreamDestroy_v2", stream)


@pytest.mark.parametrize(
    ("source", "target", "objection"),
    [
        (1, 2, "reads what copy writes"),
        (2, 1, "writes what copy writes"),
        (2, 0, "writes what copy reads"),
    ],
)
def test_two_streams_race_only_on_the_same_bytes(
    device, arrays, other_stream, source, target, objection
):
    def both(first):
        device.launch(kernel_named("copy"), (1,), arrays[0], arrays[1], 0, 0)
        device.launch(
            kernel_named("copy"),
            (1,),
            arrays[source],
            arrays[target],
            first,
            0,
            stream=other_stream,
        )
        device.wait()
        device.call("cuStreamSynchronize", other_stream)

    both(first=1)
    with pytest.raises(RefusedError, match=f"a race between steps: it {objection}"):
        both(first=0)


def test_a_copy_races_with_a_launch_unless_an_event_orders_them(device, arrays, other_stream):
    event = ctypes.c_void_p()
    device.call("cuEventCreate", ctypes.byref(event), 2)

    def both(waits):
        device.launch(kernel_named("copy"), (1,), *arrays[:2], 0, 0, stream=other_stream)
        device.call("cuEventRecord", event, other_stream)
        if waits:
            device.call("cuStreamWaitEvent", device.app.stream, event, 0)
        device.call("cuMemsetD32Async", arrays[0].address, 0, ctypes.c_size_t(1), device.app.stream)
        device.call("cuStreamSynchronize", other_stream)
        device.wait()

    both(waits=True)
    with pytest.raises(RefusedError, match="a race between steps: it writes what copy reads"):
        both(waits=False)
    device.call("cuEventDestroy_v2", event)


def test_a_dependent_launch_must_wait_before_it_reads_results(device, arrays):
    def both(source, waits):
        device.launch(kernel_named("copy"), (1,), *arrays[:2], 0, 0)
        device.launch(kernel_named("copy"), (1,), source, arrays[2], 0, waits, is_dependent=True)
        device.wait()

    both(arrays[1], waits=1)
    both(arrays[0], waits=0)
    with pytest.raises(RefusedError, match=r"reads what copy writes, before griddepcontrol\.wait"):
        both(arrays[1], waits=0)
