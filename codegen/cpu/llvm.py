"""From a launch's TIR to an object file that holds one plain C function."""

import tempfile
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from layoutc.codegen.cache import key_of
from layoutc.codegen.cpu.machine import Machine
from layoutc.codegen.routine import taking_pointers

_TOOLS = key_of(tvm.__version__, Path(__file__).read_text())


def fingerprint(function: Any, machine: Machine) -> str:
    """Equal for functions that give equal code."""
    return key_of(_TOOLS, machine.architecture, machine.llvm_cpu, tvm.ir.save_json(function))


def object_code(function: Any, symbol: str, machine: Machine) -> bytes:
    """MakePackedAPI and LowerTVMBuiltin are left out: they tie code to TVM's runtime."""
    target, transform = machine.llvm_target, tirx.transform
    attributes = {"global_symbol": symbol, "tirx.noalias": True, "s_tir": True}
    module = tvm.IRModule({symbol: function.with_attr(attributes)})
    for lower in (
        transform.BindTarget(target),
        transform.ConvertSSA(),
        transform.FlattenBuffer(),
        transform.StmtSimplify(),
        transform.ConvertSSA(),
        transform.VectorizeLoop(),
        transform.UnrollLoop(),
        transform.StmtSimplify(),
        transform.RemoveNoOp(),
        transform.LowerIntrin(),
        transform.ConvertSSA(),
    ):
        module = lower(module)
    module = tvm.IRModule({symbol: taking_pointers(module[symbol], scalars=1)})
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        tvm.get_global_func("target.build.llvm")(module, target).write_to_file(file.name, "o")
        return Path(file.name).read_bytes()
