"""The JSON in which a library describes itself to the loader, `runtime/manifest.py`."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from layoutc import __version__
from layoutc.codegen.kernel.hardware import Hardware
from layoutc.codegen.plan.arena import end_to_end
from layoutc.codegen.plan.bundle import Bundle, Entry
from layoutc.ir import TensorType
from layoutc.ir.binding import symbols_in


def manifest(bundle: Bundle, machine: Hardware, name: str) -> str:
    offsets = end_to_end({label: type.nbytes for label, type in bundle.state.items()})
    return json.dumps(
        {
            "abi": bundle.abi_version,
            "layoutc_version": __version__,
            "name": name,
            "target": machine.name,
            "architecture": machine.architecture,
            "entries": [_entry(bundle, entry) for entry in bundle.entries],
            "why_fixed": bundle.axes.why_fixed,
            "gpu_shares": list(bundle.gpu_shares.items()),
            "digest": bundle.digest,
            "state": _described(bundle.state, offsets),
        }
    )


def _entry(bundle: Bundle, entry: Entry) -> object:
    program = entry.program
    record = {
        "name": entry.name,
        "batch": entry.batch,
        "inputs": _described(program.usual(program.inputs), bundle.axes.inputs),
        "outputs": _described(program.usual(program.outputs), bundle.axes.outputs),
        "kernels": list(map(asdict, program.kernels)),
    }
    if bundle.is_sized:
        symbols = symbols_in((*program.nodes, *program.inputs.values(), *program.outputs.values()))
        record["sizes"] = {x.name: [x.low, x.high, program.usual_sizes[x]] for x in symbols}
        record["guards"] = [
            [str(x.condition.left), x.condition.relation, str(x.condition.right), x.problem]
            for x in program.guards
        ]
        record["outputs_follow_data"] = program.outputs_follow_data
        for side, tensors in (("inputs", program.inputs), ("outputs", program.outputs)):
            record[f"ranges_of_{side}"] = {
                label: [*bundle.extremes(side, label), list(map(str, type.shape))]
                for label, type in tensors.items()
            }
    return record


def _described(tensors: Mapping[str, TensorType], more: Mapping[str, int]) -> object:
    return {label: [x.dtype.value, x.shape, more.get(label)] for label, x in tensors.items()}
