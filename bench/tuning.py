"""What `--tune` costs and gains: `python -m bench.tuning`."""

import os
import tempfile
from pathlib import Path

import onnx

import layoutc
from bench import report
from bench.compare import command_cost
from bench.networks import case
from bench.side_by_side import median_times
from layoutc.runtime.timing import sample_inputs

_CASES = "ResNet-18", "ResNet-50", "MobileNetV2", "all-MiniLM-L6-v2, 128"


def row_of(name: str, folder: Path) -> list[str]:
    onnx.save(case(name), model := folder / "model.onnx")
    os.environ["LAYOUTC_CACHE"] = str(folder)
    paths = {label: folder / f"{label}.so" for label in ("tuned", "untuned")}
    seconds, _ = command_cost("compile", model, "-o", paths["tuned"], "--tune")
    layoutc.compile(model, output=paths["untuned"])
    row = [name, f"{seconds:.0f}"]
    for threads in (1, 2):
        engines = {label: layoutc.load(path, threads=threads) for label, path in paths.items()}
        ms = median_times(engines, sample_inputs(engines["tuned"]), threads)
        row.append(f"{ms['untuned'] / ms['tuned']:.2f}×")
    return row


def main() -> None:
    rows = []
    for name in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row_of(name, Path(folder)))
    print(text := report.table(["Network", "Tuning, s", "1 thread", "2 threads"], rows))
    report.replace_section("tuning", text)


if __name__ == "__main__":
    main()
