"""The rules that every graph obeys."""

from collections.abc import Sequence

from layoutc.ir.binding import symbols_in
from layoutc.ir.control import bodies_of
from layoutc.ir.graph import Graph, Node, Value
from layoutc.ir.op import Constant, Input
from layoutc.ir.sizes import RUN, Symbol, may_equal
from layoutc.ir.storage import STORAGES
from layoutc.ir.types import DType, InvalidIR, TensorType, require


def verify(graph: Graph) -> None:
    """Raise InvalidIR, naming the node, if the graph breaks a rule."""
    defined: set[Value] = set()
    for node in graph.nodes:
        try:
            require(defined.isdisjoint(node.outputs), "it stands in the graph twice")
            require(defined.issuperset(node.inputs), "it reads a value that is not yet defined")
            for body in bodies_of(node.op).values():
                verify(body)
            _verify_types(node)
        except InvalidIR as error:
            raise InvalidIR(f"{node}: {error}") from None
        defined.update(node.outputs)

    input_count = sum(isinstance(node.op, Input) for node in graph.nodes)
    require(input_count == len(graph.inputs), "two inputs have the same name")
    require(graph.outputs, "the graph has no outputs")
    for name, value in (*graph.inputs.items(), *graph.outputs.items()):
        require(value in defined, f"{name!r} is not defined in the graph")
        require(value.type.layout.is_plain, f"callers see {name!r}, so its layout must be plain")
        require(value.type.dtype is not DType.bf16, f"callers see {name!r}, so it cannot be bf16")


def verify_symbols(graph: Graph) -> None:
    """Each symbol has its own name, and gets its value from an input or from an earlier node."""
    given = symbols_in(tuple(value.type for value in graph.inputs.values()))
    _symbols_after(graph, {RUN, *given})
    symbols = symbols_in(graph)
    require(
        len({symbol.name for symbol in symbols}) == len(symbols), "two sizes have the same name"
    )


def _symbols_after(graph: Graph, outer: set[Symbol]) -> set[Symbol]:
    """What a body defines is seen by its node, and by later ones only if the node hands it on."""
    known, seen = set(outer), set(outer)
    for node in graph.nodes:
        known.update(node.op.defines)
        visible = known.union(*(_symbols_after(x, known) for x in bodies_of(node.op).values()))
        unknown = [symbol.name for symbol in symbols_in(node) if symbol not in visible]
        require(not unknown, f"{node}: nothing before it gives {', '.join(unknown)} a value")
        seen |= visible
    return seen


def are_alike(first: Sequence[TensorType], second: Sequence[TensorType]) -> bool:
    """Guards make sizes equal that differ in form, and a pass may put one in the other's place."""
    return len(first) == len(second) and all(
        (a.dtype, a.rank) == (b.dtype, b.rank) and all(map(may_equal, a.shape, b.shape))
        for a, b in zip(first, second, strict=True)
    )


def _verify_types(node: Node) -> None:
    inferred = node.op.infer(node.input_types)
    require(
        are_alike(inferred, node.types),
        f"it gives {', '.join(map(str, inferred))}, not {', '.join(map(str, node.types))}",
    )
    for type in node.types:
        require(type.layout.fits(type.rank), f"{type.layout!r} does not fit rank {type.rank}")
        storage = STORAGES.get(type.layout.storage)
        require(not storage or storage.dtype == type.dtype.value, f"{type} cannot be stored so")
    if node.algorithm is None and not isinstance(node.op, Constant):
        layouts = [type.layout for type in (*node.input_types, *node.types)]
        require(all(x.is_plain for x in layouts), "it has layouts, but no algorithm that uses them")
