"""Greedy decoding with distilgpt2, from examples/generate.c and in onnxruntime.

`python -m bench.generation [MODEL.onnx]` writes its table into docs/performance.md.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import layoutc
from bench import report
from bench.decoder import distilgpt2
from bench.peers import OnnxRuntime

PROMPT = 464, 3139, 286, 4881, 318  # "The capital of France is"
SHAPES: dict[str, Any] = {
    "batch_size": 1,
    "sequence_length": (1, 1024),
    "past_sequence_length": (0, 1023),
}
_EXAMPLE = Path(__file__).parents[1] / "examples" / "generate.c"
_LAYERS, _HEADS, _DEPTH, _ROUNDS = 6, 12, 64, 7

Generation = tuple[list[int], float]  # the tokens, and their milliseconds


def build_example(model: Path, folder: Path) -> Path:
    graph = layoutc.read(model, shapes=SHAPES)
    layoutc.compile(graph, output=folder / "model.so", keep_cache=True)
    command = [
        "cc",
        "-O2",
        "-I.",
        str(_EXAMPLE),
        "model.so",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "generate",
    ]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "generate"


def from_example(program: Path, threads: int, count: int) -> Generation:
    command = list(map(str, (program, threads, count, *PROMPT)))
    tokens, milliseconds = subprocess.check_output(command, text=True).splitlines()
    return list(map(int, tokens.split())), float(milliseconds)


def from_peer(peer: OnnxRuntime, count: int) -> Generation:
    parts = [f"{layer}.{part}" for layer in range(_LAYERS) for part in ("key", "value")]
    results = {f"present.{x}": np.zeros((1, _HEADS, 0, _DEPTH), np.float32) for x in parts}
    tokens, past, start = list(PROMPT), 0, time.perf_counter()
    for _ in range(count):
        inputs = {
            "input_ids": np.array([tokens[past:]]),
            "position_ids": np.arange(past, len(tokens))[None],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            **{f"past_key_values.{x}": results[f"present.{x}"] for x in parts},
        }
        results, past = peer.run(inputs), len(tokens)
        tokens.append(int(results["logits"][0, -1].argmax()))
    return tokens[len(PROMPT) :], (time.perf_counter() - start) * 1e3


def main(model: Path) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        program = build_example(model, Path(folder))
        for threads, count in ((1, 50), (2, 50), (1, 500), (2, 500)):
            peer, times = OnnxRuntime(model, threads), []
            for _ in range(_ROUNDS if count < 100 else 1):
                time.sleep(0.2)  # the peer's threads spin for a while
                (tokens, ours), (wanted, theirs) = (
                    from_example(program, threads, count),
                    from_peer(peer, count),
                )
                if tokens != wanted:
                    raise SystemExit(f"the tokens are {tokens}, and onnxruntime's {wanted}")
                times.append((ours, theirs))
            ours, theirs = map(statistics.median, zip(*times, strict=True))
            figures = f"{ours / count:.2f}", f"{theirs / count:.2f}", f"**{theirs / ours:.2f}×**"
            rows.append([str(count), str(threads), *figures])
    titles = "Tokens", "Threads", "layoutc, ms a token", "onnxruntime", "Ratio"
    print(text := report.table(titles, rows))
    report.replace_section("generation", text)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else distilgpt2())
