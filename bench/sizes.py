"""One library for a range of sizes, beside libraries of fixed sizes and other engines.

`python -m bench.sizes CORPUS [MODEL...]` writes its tables into docs/performance.md.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx

import layoutc
from bench import corpus, report
from bench.exports import MINILM, minilm
from bench.peers import Arrays, OnnxRuntime, OpenVino
from bench.side_by_side import median_times
from bench.tolerance import TOLERANCE, relative_error
from layoutc.ir import Shape

# It reports what one run adds to the resident memory of a process that has run the smallest size.
_MEMORY_PROBE = """
import resource, sys, numpy, layoutc
model = layoutc.load(sys.argv[1], threads=1)
for path in sys.argv[2:]:
    model.run(dict(numpy.load(path)))
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20)
"""


@dataclass(frozen=True)
class RangedModel:
    """A model, the range of its first input, and five shapes from one end of that to the other."""

    name: str
    ranges: tuple[Any, ...]
    shapes: tuple[Shape, ...]

    def load(self, folder: Path, *, logits: bool = False) -> onnx.ModelProto:
        if self.name == MINILM:
            return minilm()
        (entry,) = (x for x in corpus.MODELS if x.name == self.name)
        return entry.load(folder, logits=logits)

    def inputs(self, shape: Shape) -> Arrays:
        random = np.random.default_rng(shape)
        if self.name != MINILM:
            return {"x": random.uniform(0, 1, shape).astype(np.float32)}
        words = random.integers(1000, 30000, shape)
        mask, kinds = np.ones_like(words), np.zeros_like(words)
        return {"input_ids": words, "attention_mask": mask, "token_type_ids": kinds}


MODELS = (
    RangedModel(
        "ppocr_v3_det",
        (1, 3, (32, 960), (32, 960)),
        tuple((1, 3, *x) for x in ((32, 32), (160, 224), (320, 480), (640, 640), (960, 960))),
    ),
    RangedModel(
        "ppocr_rec_en",
        (1, 3, 32, (16, 1024)),
        tuple((1, 3, 32, width) for width in (16, 100, 320, 613, 1024)),
    ),
    RangedModel(MINILM, (1, (1, 512)), tuple((1, tokens) for tokens in (1, 16, 53, 128, 512))),
)


def compile_cold(model: onnx.ModelProto, shape: tuple[Any, ...], output: Path) -> float:
    """The seconds that it takes with nothing in the cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LAYOUTC_CACHE"], start = cache, time.perf_counter()
        graph = layoutc.read(model, shapes={model.graph.input[0].name: shape})
        layoutc.compile(graph, output=output)
        return time.perf_counter() - start


def resident_megabytes(library: Path, inputs: list[Arrays]) -> list[float]:
    paths = [library.with_name(f"inputs{at}.npz") for at in range(len(inputs))]
    for path, arrays in zip(paths, inputs, strict=True):
        np.savez(path, allow_pickle=False, **arrays)
    command = [sys.executable, "-c", _MEMORY_PROBE, str(library), *map(str, paths)]
    return list(map(float, subprocess.check_output(command, text=True).split()))


def rows_of(entry: RangedModel, folder: Path, work: Path) -> Iterator[list[str]]:
    model, ranged, fixed = entry.load(folder), work / "ranged.so", work / "fixed.so"
    onnx.save(model, path := work / "model.onnx")
    seconds = compile_cold(model, entry.ranges, ranged)
    memory = resident_megabytes(ranged, list(map(entry.inputs, entry.shapes)))
    engines: dict[int, dict[str, Any]] = {
        threads: {
            "ranged": layoutc.load(ranged, threads=threads),
            "onnxruntime": OnnxRuntime(path, threads),
            "OpenVINO": OpenVino(path, threads),
        }
        for threads in (1, 2)
    }
    ratios = []
    for shape, megabytes in zip(entry.shapes, memory, strict=True):
        inputs, fixed_seconds = entry.inputs(shape), compile_cold(model, shape, fixed)
        cells, own = [], []
        for threads, others in engines.items():
            every = others | {"fixed": layoutc.load(fixed, threads=threads)}
            _require_agreement(every["ranged"].run(inputs), every["fixed"].run(inputs))
            ms = median_times(every, inputs, threads)
            peer = min(ms["onnxruntime"], ms["OpenVINO"])
            own += [ms["fixed"] / ms["ranged"], peer / ms["ranged"]]
            cells += [f"{ms['ranged']:.3g}", *(f"{x:.2f}×" for x in own[-2:])]
        ratios.append([*own, seconds / fixed_seconds])
        size = "×".join(map(str, shape))
        yield [f"{entry.name}, {size}", *cells, f"{ratios[-1][-1]:.1f}×", f"{megabytes:.0f}"]
    *speeds, slower = (geometric_mean(column) for column in zip(*ratios, strict=True))
    one, two = (["", *(f"**{x:.2f}×**" for x in speeds[at : at + 2])] for at in (0, 2))
    yield ["Geometric mean", *one, *two, f"**{slower:.1f}×**", ""]


def _require_agreement(ranged: Arrays, fixed: Arrays) -> None:
    """Each is within the tolerance of the truth, but a last sigmoid magnifies that."""
    for name, array in fixed.items():
        if not relative_error(ranged[name], array) <= 100 * TOLERANCE:
            raise SystemExit(f"{name} differs between the ranged and the fixed library")


def main(folder: Path, names: list[str]) -> None:
    rows = []
    for entry in (x for x in MODELS if not names or x.name in names):
        with tempfile.TemporaryDirectory() as work:
            for row in rows_of(entry, folder, Path(work)):
                print(*row, sep="  ", flush=True)
                rows.append(row)
    speeds = [x for n in ("1 thread", "2 threads") for x in (f"{n}, ms", "Over fixed", "Over peer")]
    titles = ["Model and shape", *speeds, "Compile time", "Resident, MB"]
    if not names:
        report.replace_section("sizes", report.table(titles, rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
