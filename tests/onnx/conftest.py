import pytest

from layoutc.ir import interpret
from tests.support import compiled

COMPILED = [pytest.param(name, marks=pytest.mark.sweep) for name in ("cpu", "cuda")]


@pytest.fixture(params=["interpreter", *COMPILED])
def load(request):
    """Gives the function that runs a graph."""
    if request.param == "interpreter":
        return lambda graph: lambda inputs: interpret(graph, inputs)
    target = request.getfixturevalue("cuda")() if request.param == "cuda" else None
    return lambda graph: compiled(graph, target).model.run
