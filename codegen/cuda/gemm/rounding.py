"""Rounding constant weights to TF32 when compiling, which halves that work in the main loop."""

from dataclasses import replace

from layoutc.codegen.cuda.gemm.problem import MathInstruction
from layoutc.ir import Algorithm, Arg, Value, call
from layoutc.ops import Elementwise
from layoutc.passes.selection import Candidate, Preparation

_MOST_WEIGHTS = 2**23  # more are slow to round, and are read from memory slower than multiplied


def can_be_rounded(weights: Value, instruction: MathInstruction) -> bool:
    is_constant = weights.constant is not None
    return instruction.name == "tf32" and is_constant and weights.type.size <= _MOST_WEIGHTS


def with_rounded_weights(candidate: Candidate) -> Candidate:
    """In a sum with 2⁴² times itself, a float64 keeps only its first 11 bits."""
    weight = call("f64", Arg(0))
    large = weight * 2.0**42
    rounded = call("f32", weight + large - large)
    op = Elementwise(call("select", call("isnan", rounded), Arg(0), rounded))  # for infinities
    preparation = Preparation(1, op, Algorithm("elementwise"), candidate.inputs[1])
    return replace(candidate, prepare=(preparation,))
