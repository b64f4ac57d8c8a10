"""The corpus beside onnxruntime, on one thread: `python -m bench.real_models CORPUS`."""

import sys
import tempfile
from pathlib import Path

import layoutc
from bench.corpus import MODELS
from bench.peers import OnnxRuntime
from bench.side_by_side import median_times


def main(corpus: Path) -> None:
    print("| Model | layoutc | onnxruntime | Ratio |\n| --- | --- | --- | --- |")
    for entry in MODELS:
        model = entry.load(corpus, logits=False)
        graph = layoutc.read(model, shapes=entry.shapes_for(model))
        with tempfile.TemporaryDirectory() as folder:
            layoutc.compile(graph, output=Path(folder, "model.so"))
            ours = layoutc.load(Path(folder, "model.so"), threads=1)
        times = median_times({"ours": ours, "peer": OnnxRuntime(model)}, entry.inputs(graph))
        ratio = times["peer"] / times["ours"]
        print(
            f"| {entry.name} | {times['ours']:.3g} | {times['peer']:.3g} | **{ratio:.2f}×** |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
