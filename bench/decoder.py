"""distilgpt2 with its cache, exported under the names that Optimum gives its inputs and outputs."""

import warnings
from pathlib import Path
from typing import Any

REPOSITORY = "distilbert/distilgpt2"
EXPORTS = Path("~/.cache/layoutc/exports").expanduser()


def distilgpt2(folder: Path = EXPORTS) -> Path:
    """The ONNX file. The first call exports it, which needs the `exports` extra."""
    path = folder / "distilgpt2.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _export(unfinished := path.with_suffix(".partial"))
        unfinished.rename(path)
    return path


def _export(path: Path) -> None:
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel.from_pretrained(REPOSITORY, attn_implementation="eager")
    layers, heads = range(model.config.n_layer), model.config.n_head

    class Step(torch.nn.Module):  # type: ignore[misc]
        """The model, with its cache as plain tensors."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, tokens: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache = transformers.DynamicCache()
            for at in layers:
                cache.update(past[2 * at], past[2 * at + 1], at)
            logits = self.model(
                tokens, past_key_values=cache, attention_mask=mask, position_ids=positions
            ).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    parts = [f"{at}.{part}" for at in layers for part in ("key", "value")]
    new, total = "sequence_length", "past_sequence_length + sequence_length"
    inputs = {
        "input_ids": {1: new},
        "attention_mask": {1: total},
        "position_ids": {1: new},
        **{f"past_key_values.{part}": {2: "past_sequence_length"} for part in parts},
    }
    outputs = {"logits": {1: new}, **{f"present.{part}": {2: total} for part in parts}}
    tokens, mask = (torch.ones(2, length, dtype=torch.int64) for length in (3, 8))
    past = [torch.zeros(2, heads, 5, model.config.n_embd // heads) for _ in parts]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about checks of shapes
        torch.onnx.export(
            Step().eval(),
            (tokens, mask, torch.arange(5, 8).repeat(2, 1), *past),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={k: {0: "batch_size", **x} for k, x in (inputs | outputs).items()},
            opset_version=18,
            dynamo=False,
        )
