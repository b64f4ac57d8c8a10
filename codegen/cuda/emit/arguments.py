"""A step's arguments, as C for the CUDA runtime."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from layoutc.codegen.cuda.tensor_map import Im2colMap, TensorMap, TiledMap
from layoutc.codegen.emit.driver import SizeTable
from layoutc.codegen.kernel.routine import Argument
from layoutc.codegen.plan.buffer_assignment import Place
from layoutc.codegen.plan.program import Program
from layoutc.codegen.plan.weights import WeightOffset
from layoutc.ir import DType, Size, Value

# The driver's numbers.
_MAP_DTYPES = {
    DType.u8: 0,
    DType.u16: 1,
    DType.u32: 2,
    DType.i32: 3,
    DType.u64: 4,
    DType.i64: 5,
    DType.f16: 6,
    DType.f32: 7,
    DType.f64: 8,
    DType.bf16: 9,
}
_TF32 = 11
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


@dataclass(frozen=True)
class ArgumentWriter:
    """`starts` has the offset of each space that lies in a context's own memory."""

    starts: Mapping[str, int]
    weight: WeightOffset
    table: SizeTable

    def argument(self, program: Program, argument: Argument, place: Place) -> str:
        """As an `lc_argument`."""
        port, offset = 0, 0
        if isinstance(place, int | Size):
            kind, offset = "scalar", place
        elif isinstance(place, Value):
            kind, offset = "weights", self.weight(place)
        elif place.space in self.starts:  # the arena starts at 0, and only its offsets can be sizes
            kind, offset = "arena", self.starts[place.space] + place.offset
        else:
            kind, offset = place.space, place.skipped
            port = place.offset + (len(program.inputs) if kind == "output" else 0)
        descriptor = argument.descriptor
        tensor_map = self._tensor_map(descriptor) if isinstance(descriptor, TensorMap) else 0
        return braced([f"LC_{kind.upper()}", port, self.table.value(offset), tensor_map])

    def _tensor_map(self, tensor_map: TensorMap) -> str:
        rank = len(tensor_map.dims)
        fields = {
            "dtype": _TF32 if tensor_map.rounds_to_tf32 else _MAP_DTYPES[tensor_map.dtype],
            "item_bytes": tensor_map.dtype.numpy.itemsize,
            "rank": rank,
            "swizzle": _SWIZZLES[tensor_map.swizzle],
            "offset": self.table.value(tensor_map.offset),
            "dims": self._values(tensor_map.dims),
            "strides": self._values(tensor_map.strides),
            "element_strides": braced(tensor_map.element_strides or [1] * rank),
        }
        match tensor_map:
            case TiledMap():
                fields["box"] = braced(tensor_map.box)
            case Im2colMap():
                fields["is_im2col"] = 1
                fields["box"] = braced([tensor_map.channels, tensor_map.pixels])
                fields["lower"] = self._values(tensor_map.lower)
                fields["upper"] = self._values(tensor_map.upper)
        return "&(const lc_tensor_map)" + braced(f".{name} = {x}" for name, x in fields.items())

    def _values(self, sizes: Iterable[int]) -> str:
        return braced(map(self.table.value, sizes))


def braced(items: Iterable[object]) -> str:
    """A C initialiser. That of nothing is zeros."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"
