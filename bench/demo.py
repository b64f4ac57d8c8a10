"""Compile ResNet-18, run it from C, and compare it with onnxruntime."""

import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from bench.peers import OnnxRuntime
from bench.resnet18 import REPOSITORY, resnet18, trained_weights
from bench.tolerance import TOLERANCE, relative_error
from layoutc.runtime.timing import time_runs

EXAMPLE = Path(__file__).parents[1] / "examples" / "classify.c"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = trained_weights()
    print(f"ResNet-18 with {f'the weights of {REPOSITORY}' if weights else 'seeded weights'}")
    onnx.save(resnet18(weights), folder / "resnet18.onnx")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    image.tofile(folder / "image.bin")

    def run(*command: str | Path) -> str:
        print("$", *(Path(word).name for word in command), flush=True)
        done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
        print(done.stdout, end="")
        return done.stdout

    run(sys.executable, "-m", "layoutc", "compile", "resnet18.onnx", "-o", "resnet18.so")
    run("cc", "-O2", EXAMPLE, "-I.", "resnet18.so", "-Wl,-rpath,$ORIGIN", "-o", "classify")
    ours = float(run("./classify", "image.bin", "logits.bin").split()[-2])

    peer = OnnxRuntime(folder / "resnet18.onnx")
    expected = peer.run({"image": image})["logits"][0]
    theirs = statistics.median(time_runs(lambda: peer.run({"image": image}), seconds=1))
    error = relative_error(np.fromfile(folder / "logits.bin", np.float32), expected)
    print(f"\nOn one thread: layoutc {ours:.1f} ms, onnxruntime {theirs:.1f} ms", end="")
    print(f" ({theirs / ours:.2f}×)\nThe logits differ by {error:.1e} of the largest.")
    if not error <= TOLERANCE:
        sys.exit(f"That is more than the tolerance of {TOLERANCE}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
