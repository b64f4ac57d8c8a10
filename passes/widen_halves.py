from dataclasses import dataclass, replace
from functools import cache

from layoutc.ir import Arg, Builder, Call, DType, Formula, Graph, Op, Value, call
from layoutc.ir.control import Control
from layoutc.ops import Contraction, Elementwise

_CASTS = {Elementwise(call(str(dtype), Arg(0))): dtype for dtype in DType}


@dataclass(frozen=True)
class WidenHalves:
    """Compute float16 in float32. Inputs, outputs and explicit casts keep their types."""

    def __call__(self, graph: Graph) -> Graph:
        builder = Builder()
        new: dict[Value, Value] = {}

        @cache
        def cast(value: Value, dtype: DType) -> Value:
            if value.type.dtype is dtype:
                return value
            return builder.add(Elementwise(call(str(dtype), Arg(0))), value)

        def widened(value: Value) -> Value:
            return cast(value, DType.f32) if value.type.dtype is DType.f16 else value

        for node in graph.nodes:
            builder.sources, inputs = node.sources, [new[value] for value in node.inputs]
            if isinstance(node.op, Elementwise) and node.op in _CASTS and len(inputs) == 1:
                new[node.output] = cast(inputs[0], _CASTS[node.op])
            elif isinstance(node.op, Control):  # whose bodies' inputs keep their types
                inputs = [cast(new[value], value.type.dtype) for value in node.inputs]
                new.update(zip(node.outputs, builder.node(node.op, inputs).outputs, strict=True))
            else:
                results = builder.node(_wide_op(node.op), list(map(widened, inputs))).outputs
                new.update(zip(node.outputs, results, strict=True))
        outputs = {name: cast(new[old], old.type.dtype) for name, old in graph.outputs.items()}
        return builder.finish(outputs)


def _wide_op(op: Op) -> Op:
    if isinstance(op, Contraction):
        return replace(op, epilogue=_wide_formula(op.epilogue))
    return Elementwise(_wide_formula(op.formula)) if isinstance(op, Elementwise) else op


def _wide_formula(formula: Formula) -> Formula:
    """A cast to float16 within a formula still rounds, and is then widened again."""
    if not isinstance(formula, Call):
        return formula
    result = Call(formula.function, tuple(map(_wide_formula, formula.operands)))
    return call("f32", result) if formula.function == "f16" else result
