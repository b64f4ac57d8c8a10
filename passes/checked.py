"""Running a pass, and blaming it for what it breaks."""

from layoutc.ir import Graph, InvalidIR, require, verify
from layoutc.passes.rewriter import Pass


def run_checked(name: str, step: Pass, graph: Graph) -> Graph:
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
