from dataclasses import replace

import numpy as np
import pytest

from bench.peers import OnnxRuntime
from layoutc.errors import ModelError
from layoutc.ir import interpret
from tests.onnx.microsoft.harness import SIZES, Case, floats, integers
from tests.support import assert_matches, compiled, normal

HEADS = {"num_heads": 2}
TOKENS, MEMORY = floats("batch", "length", 8), floats("batch", "keys", 8)
PROJECTION = [TOKENS, normal(8, 24) / 3, normal(24)]


def masks(keys):
    """By what they hold."""
    return {
        "none": "",
        "ends": integers("batch", between=(1, keys)),
        "keys": integers("batch", keys, between=(0, 1)),
        "pairs": integers("batch", "length", keys, between=(0, 1)),
    }


# A small penalty shows that it is added, and keeps rows that are all padding exact.
SOFT = {"mask_filter_value": -3.0}


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs", "starts"])
def test_attention_with_a_past(mask, unidirectional):
    given = masks("past + length") | {"starts": integers("2 * batch", between=(0, "past + length"))}
    inputs = [*PROJECTION, given[mask], floats(2, "batch", 2, "past", 4)]
    attributes = HEADS | SOFT | {"unidirectional": unidirectional}
    Case("Attention", inputs, attributes, ("y", "present")).check()


@pytest.mark.parametrize(
    "case",
    [
        Case("Attention", [*PROJECTION, masks("length")["ends"]], HEADS),
        Case("Attention", PROJECTION, HEADS | {"unidirectional": 1}, ("y", "present")),
        Case("Attention", [*PROJECTION, "", "", floats(1, 2, "length", "length")], HEADS),
        Case(
            "Attention",
            [TOKENS, normal(8, 22) / 3, normal(22)],
            HEADS | {"qkv_hidden_sizes": [6, 6, 10], "scale": 0.9, "do_rotary": 0},
        ),
        Case("MultiHeadAttention", [TOKENS, MEMORY, floats("batch", "keys", 6), normal(22)], HEADS),
        Case("MultiHeadAttention", [TOKENS, *[floats("batch", 2, "keys", 4)] * 2], HEADS),
        Case(
            "MultiHeadAttention", [TOKENS, *[floats("batch", 2, "keys", 4)] * 2, normal(24)], HEADS
        ),
        Case(
            "MultiHeadAttention",
            [TOKENS, MEMORY, MEMORY, "", integers("3 * batch + 2", between=(1, "keys"))],
            HEADS,
        ),
        Case(
            "MultiHeadAttention",
            [TOKENS, MEMORY, MEMORY, "", "", floats("batch", 1, "length", "keys")],
            HEADS | {"scale": 0.9},
            ("y", "key", "value"),
        ),
    ],
    ids=lambda case: case.op,
)
def test_attention_without_a_past(case):
    case.check()


def cached(mask, unidirectional=1):
    past = floats("batch", 2, "past", 4)
    inputs = [TOKENS, TOKENS, TOKENS, normal(24), masks("past + length")[mask], "", past, past]
    attributes = HEADS | SOFT | {"unidirectional": unidirectional}
    return Case("MultiHeadAttention", inputs, attributes, ("y", "key", "value"))


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention_with_a_past(mask, unidirectional):
    cached(mask, unidirectional).check()


def test_attention_compiles(target):
    case = cached("keys")
    model, peer = compiled(case.read(), target).model, OnnxRuntime(case.model())
    for arrays in map(case.arrays, SIZES):
        assert_matches(model.run(arrays), peer.run(arrays))


@pytest.mark.parametrize("apart", [0, 1])
def test_packed_inputs_give_what_separate_ones_do(apart):
    """onnxruntime takes them only on GPUs."""
    separate = Case("MultiHeadAttention", [TOKENS] * 3, HEADS)
    arrays = separate.arrays(SIZES[1])
    together = np.stack([x.reshape(3, 5, 2, 4) for x in list(arrays.values())[apart:]], axis=3)
    inputs = [TOKENS] * apart + [floats("batch", "length", 2, 3 - apart, 4)]
    graph = replace(separate, inputs=inputs).read()
    actual = interpret(graph, {"x0": arrays["x0"], f"x{apart}": together})
    assert_matches(actual, OnnxRuntime(separate.model()).run(arrays))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 4])
@pytest.mark.parametrize(
    ("data", "positions"),
    [(("batch", "length", 16), ("batch", "length")), (("batch", 2, "length", 8), (1,))],
)
def test_rotary_embedding(data, positions, turned, interleaved):
    tables = [normal(20, turned // 2 or 4, seed=seed) for seed in range(2)]
    inputs = [floats(*data), integers(*positions, between=(0, 9), dtype=np.int64), *tables]
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned}
    Case("RotaryEmbedding", inputs, attributes | (HEADS if turned else {})).check()


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (Case("Attention", PROJECTION, HEADS | {"do_rotary": 1}), "'do_rotary'"),
        (Case("Attention", [*PROJECTION, "", "", "", np.int32(0)], HEADS), "past_sequence_length"),
        (Case("Attention", [*PROJECTION, np.ones((1, 1, 9, 9), np.int32)], HEADS), "rank 4"),
        (Case("Attention", PROJECTION, {"num_heads": 3}), "do not fall into 3 heads"),
        (Case("MultiHeadAttention", [TOKENS] * 3, HEADS, ("y", "", "", "qk")), "output 3"),
        (Case("MultiHeadAttention", [TOKENS] * 2, HEADS), "a query, a key and a value"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(case, problem):
    with pytest.raises(ModelError, match=problem):
        case.read()
