import numpy as np
import pytest

from bench.peers import OnnxRuntime
from layoutc.errors import LayoutcError, ModelError
from layoutc.ir import interpret
from tests.onnx.microsoft.harness import Case, floats, integers
from tests.support import assert_matches, compiled, normal

PAST = floats("batch", 2, "past", 16)
APART = [floats("batch", "length", heads * 16) for heads in (4, 2, 2)]
PACKED = [floats("batch", "length", 8 * 16), "", ""]
TABLES = normal(20, 8), normal(20, 8, seed=1)

# The sizes, and how many tokens each sample has after the step.
STEPS = {
    "prompt": ({"batch": 2, "length": 5, "past": 0}, [5, 5]),
    "padded prompt": ({"batch": 2, "length": 5, "past": 0}, [4, 5]),
    "next tokens": ({"batch": 3, "length": 1, "past": 6}, [7, 2, 5]),
    "next chunk": ({"batch": 1, "length": 3, "past": 4}, [7]),
    "room to spare": ({"batch": 2, "length": 1, "past": 7}, [3, 5]),
}


def attention(projected, *rest, **attributes):
    counts = integers("batch", between=(0, 0)), integers(between=(0, 0))
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    inputs = [*projected, PAST, PAST, *counts, *rest]
    return Case("GroupQueryAttention", inputs, attributes, ("y", "key", "value"))


def arrays_of(case, step):
    sizes, counts = STEPS[step]
    return case.arrays(sizes) | {"x5": np.int32(counts) - 1, "x6": np.array(max(counts), np.int32)}


@pytest.mark.parametrize(
    "case",
    [
        attention(APART),
        attention(PACKED, scale=0.3, softcap=2.0),
        attention(APART, local_window_size=3),
        attention(APART, *TABLES, do_rotary=1),
        attention(PACKED, *TABLES, do_rotary=1, rotary_interleaved=1),
    ],
    ids=["plain", "capped", "window", "rotary", "interleaved"],
)
def test_group_query_attention(case):
    graph, peer = case.read(), OnnxRuntime(case.model())
    for step in STEPS:
        arrays = arrays_of(case, step)
        assert_matches(interpret(graph, arrays), peer.run(arrays))


@pytest.mark.sweep
def test_group_query_attention_compiles(target):
    case = attention(APART, *TABLES, do_rotary=1)
    model, peer = compiled(case.read(), target).model, OnnxRuntime(case.model())
    for step in STEPS:
        arrays = arrays_of(case, step)
        assert_matches(model.run(arrays), peer.run(arrays))


def test_more_tokens_than_the_cache_holds_fail_the_run():
    case = attention(APART)
    arrays = arrays_of(case, "next chunk") | {"x6": np.array(8, np.int32)}
    with pytest.raises(LayoutcError, match="do not fit"):
        interpret(case.read(), arrays)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (attention(APART, smooth_softmax=1), "smooth_softmax"),
        (attention(APART, causal=0), "'causal'"),
        (attention(APART, "", "", "", "", normal(4)), "'head_sink'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(case, problem):
    with pytest.raises(ModelError, match=problem):
        case.read()
