"""Whole models, as onnxruntime's two optimisers leave them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import layoutc
from bench.corpus import MODELS
from bench.decoder import EXPORTS, distilgpt2
from bench.peers import OnnxRuntime
from tests.corpus import corpus_path
from tests.support import assert_matches, compiled, normal

pytestmark = [pytest.mark.sweep, pytest.mark.xdist_group("large models")]


def by_the_session(source, path, **_):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def by_the_transformer_tool(source, path, **settings):
    pytest.importorskip("sympy")  # it comes with the `exports` extra
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(str(source), opt_level=0, **settings).save_model_to_file(str(path))


def fused_ops(path):
    return {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}


@pytest.mark.parametrize("name", ["ppocr_rec_en", "yolox_nano"])
def test_an_optimised_convolutional_network(name, tmp_path):
    (entry,) = (entry for entry in MODELS if entry.name == name)
    source = entry.load(corpus_path(), logits=True)
    by_the_session(source.SerializeToString(), path := tmp_path / "model.onnx")
    assert "FusedConv" in fused_ops(path)
    graph = layoutc.read(path, shapes=entry.shapes_for(source))
    arrays = entry.inputs(graph)
    assert_matches(compiled(graph).model.run(arrays), OnnxRuntime(source).run(arrays))


def sentences(batch, length):
    """The last one is padded."""
    tokens = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = np.ones_like(tokens)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}


@pytest.mark.parametrize(
    ("optimise", "fused"),
    [(by_the_session, "FusedMatMul"), (by_the_transformer_tool, "Attention")],
)
def test_an_optimised_encoder(optimise, fused, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    source = Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    optimise(source, path := tmp_path / "model.onnx", model_type="bert", num_heads=12)
    assert {"BiasGelu", fused} <= fused_ops(path)
    graph = layoutc.read(path, shapes={"batch_size": (1, 4), "sequence_length": (1, 512)})
    model, peer = compiled(graph).model, OnnxRuntime(source)
    for arrays in (sentences(1, 1), sentences(3, 19), sentences(1, 512)):
        assert_matches(model.run(arrays), peer.run(arrays))


@pytest.mark.parametrize("optimise", [by_the_session, by_the_transformer_tool])
def test_an_optimised_decoder(optimise, tmp_path):
    if not (EXPORTS / "distilgpt2.onnx").exists():
        pytest.importorskip("transformers")
    optimise(distilgpt2(), path := tmp_path / "model.onnx", model_type="gpt2", num_heads=12)
    assert "FastGelu" in fused_ops(path)
    ranges = {"batch_size": (1, 2), "sequence_length": (1, 64), "past_sequence_length": (0, 64)}
    graph = layoutc.read(path, shapes=ranges)
    model, peer = compiled(graph).model, OnnxRuntime(distilgpt2())
    for batch, length, past in [(1, 5, 0), (2, 1, 7)]:
        caches = (name for name in graph.inputs if name.startswith("past"))
        arrays = {x: normal(batch, 12, past, 64, seed=at) for at, x in enumerate(caches)}
        arrays["input_ids"] = sentences(batch, length)["input_ids"]
        arrays["attention_mask"] = np.ones((batch, past + length), np.int64)
        arrays["position_ids"] = np.tile(np.arange(past, past + length), (batch, 1))
        assert_matches(model.run(arrays), peer.run(arrays))
