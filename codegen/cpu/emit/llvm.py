"""From a launch's TIR to an object file that holds one plain C function."""

import inspect
import re
import tempfile
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from layoutc.codegen.cache import key_of
from layoutc.codegen.cpu.emit.saturation import lower_saturation
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.kernel.routine import taking_pointers
from layoutc.codegen.tir.saturation import clamped
from layoutc.errors import BuildError

_SOURCES = __file__, inspect.getfile(lower_saturation), inspect.getfile(clamped)
_TOOLS = key_of(tvm.__version__, *(Path(source).read_text() for source in _SOURCES))

# TVM cannot spell LLVM's bfloat, so this stands between its words and the intrinsic.
_BFLOAT16_DOT = """
declare <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float>, <32 x bfloat>, <32 x bfloat>)
define <16 x float> @lc_dpbf16ps(<16 x float> %sums, <16 x i32> %a, <16 x i32> %b) {
  %x = bitcast <16 x i32> %a to <32 x bfloat>
  %y = bitcast <16 x i32> %b to <32 x bfloat>
  %total = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
      <16 x float> %sums, <32 x bfloat> %x, <32 x bfloat> %y)
  ret <16 x float> %total
}
"""


def fingerprint(function: Any, machine: Machine) -> str:
    """Equal for functions that give equal code, whatever the numbers in their parameters' names."""
    text = re.sub(r'"(input|scalar)\d+"', r'"\1"', tvm.ir.save_json(function))
    return key_of(_TOOLS, machine.architecture, machine.llvm_cpu, *machine.extensions, text)


def object_code(function: Any, symbol: str, machine: Machine) -> bytes:
    """MakePackedAPI and LowerTVMBuiltin are left out: they tie code to TVM's runtime."""
    target, transform = machine.llvm_target, tirx.transform
    attributes = {"global_symbol": symbol, "tirx.noalias": True, "s_tir": True}
    module = tvm.IRModule({symbol: function.with_attr(attributes)})
    for lower in (
        transform.BindTarget(target),
        transform.ConvertSSA(),
        _flattened,
        transform.StmtSimplify(),
        transform.ConvertSSA(),
        transform.VectorizeLoop(),
        transform.UnrollLoop(),
        transform.StmtSimplify(),
        transform.RemoveNoOp(),
        lambda module: tvm.IRModule({symbol: lower_saturation(module[symbol], machine)}),
        transform.LowerIntrin(),
        transform.ConvertSSA(),
    ):
        module = lower(module)
    function = taking_pointers(module[symbol])
    if "avx512bf16" in machine.extensions:
        source = tvm.ir.StringImm(_BFLOAT16_DOT)
        function = function.with_body(tirx.AttrStmt(0, "pragma_import_llvm", source, function.body))
    module = tvm.IRModule({symbol: function})
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        tvm.get_global_func("target.build.llvm")(module, target).write_to_file(file.name, "o")
        return Path(file.name).read_bytes()


def _flattened(module: Any) -> Any:
    """FlattenBuffer gets an index wrong if it divides a falling one, such as `(3 - i) // 4`.

    It then leaves a negative divisor behind, which no kernel writes.
    """
    module = tirx.transform.FlattenBuffer()(module)
    indices: list[Any] = []
    for function in module.functions.values():
        for access in (tvm.ir.TensorLoad, tirx.BufferStore):
            tvm_ffi.structural_walk(function.body, (access, lambda x: indices.append(x.indices)))
    divisions: list[Any] = []
    for division in (tirx.FloorDiv, tirx.FloorMod):
        tvm_ffi.structural_walk(tvm_ffi.Array(indices), (division, divisions.append))
    if any(isinstance(x.b, tirx.IntImm) and x.b.value < 0 for x in divisions):
        raise BuildError(
            "a kernel reads a blocked axis backward, which TVM would compile wrongly. "
            "Pass that index through `code.let`."
        )
    return module
