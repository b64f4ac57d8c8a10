"""The intermediate representation: typed, immutable graphs in SSA form."""

from layoutc.ir.builder import Builder
from layoutc.ir.formula import Arg, Call, Formula, Literal, call
from layoutc.ir.graph import Algorithm, Graph, Node, Value
from layoutc.ir.interpreter import evaluate_constant, interpret
from layoutc.ir.layout import Layout
from layoutc.ir.op import Carried, Constant, Guard, Input, Op
from layoutc.ir.sizes import Size, Symbol, Undecided
from layoutc.ir.text import from_text, to_text
from layoutc.ir.types import Array, Axes, DType, InvalidIR, Shape, TensorType, require
from layoutc.ir.verifier import verify

__all__ = [
    "Algorithm",
    "Arg",
    "Array",
    "Axes",
    "Builder",
    "Call",
    "Carried",
    "Constant",
    "DType",
    "Formula",
    "Graph",
    "Guard",
    "Input",
    "InvalidIR",
    "Layout",
    "Literal",
    "Node",
    "Op",
    "Shape",
    "Size",
    "Symbol",
    "TensorType",
    "Undecided",
    "Value",
    "call",
    "evaluate_constant",
    "from_text",
    "interpret",
    "require",
    "to_text",
    "verify",
]
