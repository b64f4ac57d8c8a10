"""The text form of a graph, described in docs/ir.md."""

import ast
import hashlib
import operator
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from layoutc.errors import ModelError
from layoutc.ir.binding import symbols_in
from layoutc.ir.control import Control, bodies_of
from layoutc.ir.formula import Arg, Formula, Literal, call
from layoutc.ir.graph import Algorithm, Graph, Node, Value
from layoutc.ir.layout import Layout
from layoutc.ir.op import Constant, Input, Op
from layoutc.ir.sizes import FUNCTIONS, Symbol
from layoutc.ir.types import Array, DType, InvalidIR, TensorType, require
from layoutc.ir.verifier import verify

HEADER = "layoutc-ir 1"
_SIZED_HEADER = "layoutc-ir 2"  # which adds run-time sizes, bodies and ops within ops
_INLINE_ELEMENTS = 16
_DEEPEST = 64

_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_TYPE = r"(\w+)\[([^\]]*)\](?:@(\w+))?"
_NODE = re.compile(
    rf"(?P<results>%\w+(?:, %\w+)*) = (?P<op>\w+)\((?P<inputs>[^)]*)\)"
    rf"(?: \{{(?P<attributes>(?:{_STRING}|[^}}'\"])*)\}})?"
    rf" : (?P<types>{_TYPE}(?:, {_TYPE})*)"
    rf"(?: by (?P<algorithm>\w+)\((?P<parameters>[^)]*)\))?(?: from (?P<sources>.+))?"
)
_OUTPUT = re.compile(rf"output (?P<name>{_STRING}) = (?P<value>%\w+)")
_SYMBOL = re.compile(r"size (\w+) = (\d+)\.\.(\d+), usually (\d+)")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_DTYPES = {str(dtype): dtype for dtype in DType}


Symbols = dict[str, Symbol]


def to_text(graph: Graph, weights: MutableMapping[str, Array] | None = None) -> str:
    """Large constants are printed as keys, under which they are put in `weights`."""
    attributes = (getattr(node.op, x.name) for node in graph.nodes for x in fields(node.op))
    symbols, is_nested = symbols_in(graph), any(isinstance(x, Graph | Op) for x in attributes)
    lines = [_SIZED_HEADER if symbols or is_nested else HEADER]
    lines += [f"size {x.name} = {x.low}..{x.high}, usually {x.usual}" for x in symbols]
    lines += _lines(graph, {}, {} if weights is None else weights)
    return "\n".join(lines) + "\n"


def _lines(
    graph: Graph, names: dict[Value, str], weights: MutableMapping[str, Array]
) -> Iterator[str]:
    for node in graph.nodes:
        for value in node.outputs:
            names.setdefault(value, f"%{len(names)}")
        line = f"{', '.join(names[value] for value in node.outputs)} = {node.op.mnemonic}"
        line += f"({', '.join(names[value] for value in node.inputs)})"
        if attributes := _attributes(node.op, weights):
            line += f" {{{_keywords(attributes)}}}"
        line += f" : {', '.join(map(str, node.types))}"
        if node.algorithm:
            line += f" by {node.algorithm}"
        if node.sources:
            line += f" from {', '.join(map(repr, node.sources))}"
        yield line
        for name, body in bodies_of(node.op).items():
            yield f"{name} {{"
            yield from (f"  {inner}" for inner in _lines(body, names, weights))
            yield "}"
    yield from (f"output {name!r} = {names[value]}" for name, value in graph.outputs.items())


def _keywords(attributes: Mapping[str, object]) -> str:
    def spelled(value: object) -> str:
        if isinstance(value, Op):
            return f"{value.mnemonic}({_keywords(_attributes(value, {}))})"
        return repr(value)

    return ", ".join(f"{key}={spelled(value)}" for key, value in attributes.items())


def _attributes(op: Op, weights: MutableMapping[str, Array]) -> dict[str, object]:
    match op:
        case Input(name):
            return {"name": name}
        case Constant(array) if array.size <= _INLINE_ELEMENTS:
            return {"values": tuple(array.ravel().tolist())}
        case Constant(array):
            key = hashlib.sha256(array.tobytes()).hexdigest()[:24]
            # NumPy's files cannot name bfloat16, and float32 holds it exactly.
            is_bfloat16 = DType.of(array.dtype) is DType.bf16
            weights[key] = array.astype(np.float32) if is_bfloat16 else array
            return {"key": key}
    values = {field: getattr(op, field.name) for field in fields(op)}
    return {
        field.name: value.name if isinstance(value, Symbol) else value
        for field, value in values.items()
        if value != field.default and not isinstance(value, Graph)
    }


def from_text(text: str, weights: Mapping[str, Array] | None = None) -> Graph:
    text = text.removeprefix("\ufeff")  # Windows editors start a file with a byte order mark
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    require(
        lines and lines[0][1] in (HEADER, _SIZED_HEADER),
        f"IR text must start with a line such as {HEADER!r}",
    )
    parser = _GraphParser(lines[1:], weights or {})
    try:
        graph = parser.graph()
    except KeyError as error:
        raise InvalidIR(f"line {parser.number}: {error} is not defined") from None
    except (ModelError, ArithmeticError, SyntaxError, TypeError, ValueError) as error:
        raise InvalidIR(f"line {parser.number}: {error}") from None
    verify(graph)
    return graph


class _GraphParser:
    """Takes numbered lines from the front. `number` is that of the line to blame for an error."""

    def __init__(self, lines: Sequence[tuple[int, str]], weights: Mapping[str, Array]) -> None:
        self.number = 1
        self._lines, self._weights = deque(lines), weights
        self._symbols: Symbols = {}

    def graph(self, depth: int = 0) -> Graph:
        """Up to the end of the text, or for a body up to its closing brace."""
        require(depth <= _DEEPEST, f"bodies nest over {_DEEPEST} deep")
        values: dict[str, Value] = {}
        nodes, outputs = [], {}
        while (line := self._next()) != ("}" if depth else ""):
            if match := _OUTPUT.fullmatch(line):
                outputs[ast.literal_eval(match["name"])] = values[match["value"]]
            elif match := _NODE.fullmatch(line):
                bodies = self._bodies(Op.by_mnemonic[match["op"]], depth)
                nodes.append(_parse_node(match, values, self._weights, self._symbols, bodies))
            elif match := _SYMBOL.fullmatch(line):
                self._symbols[match[1]] = Symbol(match[1], *map(int, match.groups()[1:]))
            else:
                require(line, "a body is not closed")
                raise InvalidIR("this is neither a node nor an output")
        return Graph(tuple(nodes), outputs)

    def _bodies(self, kind: type[Op], depth: int) -> dict[str, Graph]:
        bodies, number = {}, self.number
        for name in kind.body_fields if issubclass(kind, Control) else ():
            require(self._next() == f"{name} {{", f"expected the line '{name} {{'")
            bodies[name] = self.graph(depth + 1)
        self.number = number
        return bodies

    def _next(self) -> str:
        self.number, line = self._lines.popleft() if self._lines else (self.number, "")
        return line


def _parse_node(
    match: re.Match[str],
    values: dict[str, Value],
    weights: Mapping[str, Array],
    symbols: Symbols,
    bodies: Mapping[str, Graph],
) -> Node:
    types = tuple(_parse_type(symbols, *parts) for parts in re.findall(_TYPE, match["types"]))
    attributes = _parse_keywords(match["attributes"] or "", symbols)
    dtype, shape = types[0].dtype, types[0].shape
    op: Op
    if match["op"] == Input.mnemonic:
        op = Input(attributes["name"], dtype, shape)
    elif match["op"] == Constant.mnemonic:
        data = weights[attributes["key"]] if "key" in attributes else attributes["values"]
        op = Constant(np.asarray(data, dtype.numpy).reshape(shape))
    else:
        kind = Op.by_mnemonic[match["op"]]
        named = attributes.keys() & {x.name for x in fields(kind) if "Symbol" in str(x.type)}
        op = kind(**attributes | {name: symbols[attributes[name]] for name in named}, **bodies)

    algorithm = None
    if match["algorithm"]:
        parameters = _parse_keywords(match["parameters"], symbols)
        algorithm = Algorithm(match["algorithm"], tuple(parameters.items()))
    inputs = tuple(values[name] for name in re.findall(r"%\w+", match["inputs"]))
    node = Node(
        op, inputs, types, tuple(ast.literal_eval(f"[{match['sources'] or ''}]")), algorithm
    )
    for name, value in zip(match["results"].split(", "), node.outputs, strict=True):
        require(name not in values, f"{name} is defined twice")
        values[name] = value
    return node


def size_from_text(text: str, symbols: Symbols) -> int:
    size: int = _parse_value(ast.parse(text, mode="eval").body, symbols)
    return size


def _parse_type(symbols: Symbols, dtype: str, shape: str, layout: str) -> TensorType:
    sizes = _parse_value(ast.parse(f"({shape},)", mode="eval").body, symbols) if shape else ()
    plain = TensorType.plain(_DTYPES[dtype], sizes)
    return plain.with_layout(Layout.parse(layout)) if layout else plain


def _parse_keywords(text: str, symbols: Symbols) -> dict[str, Any]:
    tree = ast.parse(f"_({text})", mode="eval").body
    if not isinstance(tree, ast.Call) or tree.args:
        raise InvalidIR(f"expected name=value pairs, not {text!r}")
    return _keywords_of(tree, symbols)


def _keywords_of(tree: ast.Call, symbols: Symbols) -> dict[str, Any]:
    keywords = {str(x.arg): _parse_value(x.value, symbols) for x in tree.keywords}
    for name in {"formula", "epilogue"} & keywords.keys():
        if not isinstance(keywords[name], Formula):
            keywords[name] = Literal(keywords[name])
    return keywords


def _parse_value(tree: ast.expr, symbols: Symbols) -> Any:
    def parsed(trees: Sequence[ast.expr]) -> list[Any]:
        return [_parse_value(x, symbols) for x in trees]

    match tree:
        case ast.Call(func=ast.Name(id=mnemonic), args=[]):
            return Op.by_mnemonic[mnemonic](**_keywords_of(tree, symbols))
        case ast.Call(func=ast.Name(id=function), args=operands) if function in FUNCTIONS:
            return FUNCTIONS[function](*parsed(operands))
        case ast.Call(func=ast.Name(id=function), args=operands):
            return call(function, *parsed(operands))
        case ast.Name(id="inf" | "nan" as number):
            return float(number)
        case ast.Name(id=name) if re.fullmatch(r"x\d+", name):
            return Arg(int(name[1:]))
        case ast.Name(id=name):
            return symbols[name].size
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*parsed([left, right]))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_parse_value(operand, symbols)
        case ast.Tuple(elts=elements):
            return tuple(parsed(elements))
    return ast.literal_eval(tree)
