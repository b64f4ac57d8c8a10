"""Running a pass, and blaming it for what it breaks."""

from layoutc.ir import Graph, InvalidIR, require, verify
from layoutc.ir.control import with_bodies
from layoutc.passes.rewriter import Pass
from layoutc.passes.selection import Select


def run_checked(name: str, step: Pass, graph: Graph) -> Graph:
    """The pass gets each body as a graph of its own, before the graph that holds it."""
    if not isinstance(step, Select):  # which goes into bodies itself, to hand each its pins
        graph = with_bodies(graph, lambda body: run_checked(name, step, body))
    try:
        result = step(graph)
        require(isinstance(result, Graph), f"it returned {type(result).__name__}, not a graph")
        verify(result)
    except InvalidIR as error:
        raise InvalidIR(f"the pass {name} broke the graph: {error}") from None
    except Exception as error:
        error.add_note(f"raised in the pass {name}")
        raise
    return result
