"""The corpus beside onnxruntime, on one thread: `python -m bench.real_models CORPUS`."""

import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import layoutc
from bench import report
from bench.corpus import MODELS
from bench.peers import OnnxRuntime
from bench.side_by_side import median_times


def main(corpus: Path) -> None:
    rows, ratios = [], []
    for entry in MODELS:
        model = entry.load(corpus, logits=False)
        graph = layoutc.read(model, shapes=entry.shapes_for(model))
        with tempfile.TemporaryDirectory() as folder:
            layoutc.compile(graph, output=Path(folder, "model.so"))
            ours = layoutc.load(Path(folder, "model.so"), threads=1)
        times = median_times({"ours": ours, "peer": OnnxRuntime(model)}, entry.inputs(graph))
        ratios.append(times["peer"] / times["ours"])
        rows.append([entry.name, *(f"{ms:.3g}" for ms in times.values()), f"**{ratios[-1]:.2f}×**"])
    rows.append(["Geometric mean", "", "", f"**{geometric_mean(ratios):.2f}×**"])
    print(text := report.table(["Model", "layoutc", "onnxruntime", "Ratio"], rows))
    report.replace_section("corpus", text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
