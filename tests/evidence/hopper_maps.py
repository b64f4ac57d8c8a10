"""Tensor maps from the stand-in's encoders. Dimensions go innermost first."""

import ctypes

import numpy as np

TYPES = {"float16": 6, "float32": 7, "bfloat16": 9, "tf32": 11}
NO_SWIZZLE, SWIZZLE_32, SWIZZLE_64, SWIZZLE_128 = range(4)


def tiled_map(device, values, box, swizzle=NO_SWIZZLE, **changes):
    """Of a device array. `changes` replace what follows from it."""
    return _encoded(device, "Tiled", values, [_list(ctypes.c_uint32, box)], swizzle, **changes)


def im2col_map(device, values, lower, upper, channels, pixels, swizzle=NO_SWIZZLE, **changes):
    corners = [_list(ctypes.c_int, corner) for corner in (lower, upper)]
    return _encoded(device, "Im2col", values, [*corners, channels, pixels], swizzle, **changes)


def _encoded(device, mode, values, box, swizzle, **changes):
    host = values.numpy()
    fields = {"type": TYPES[host.dtype.name], "offset": 0, "own_offset": 0}
    fields |= {"extents": host.shape[::-1], "strides": host.strides[-2::-1], "steps": [1] * 6}
    fields |= changes
    room = np.zeros(256, np.uint8)
    start = -room.ctypes.data % 64 + fields["own_offset"]
    device.call(
        f"cuTensorMapEncode{mode}",
        ctypes.c_void_p(room.ctypes.data + start),
        fields["type"],
        len(fields["extents"]),
        ctypes.c_uint64(values.address.value + fields["offset"]),
        _list(ctypes.c_uint64, fields["extents"]),
        _list(ctypes.c_uint64, fields["strides"]),
        *box,
        _list(ctypes.c_uint32, fields["steps"]),
        *(0, swizzle, 0, 0),
    )
    return room[start : start + 128].tobytes()


def _list(kind, values):
    return (kind * len(values))(*values)
