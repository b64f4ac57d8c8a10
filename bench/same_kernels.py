"""Whether a change left the generated kernels alone: `python -m bench.same_kernels REVISION`.

Compiles the ten networks with this tree and with a git revision, for the CPU and for CUDA in each
precision, and compares their LLVM IR and CUDA source.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx

from bench.networks import NAMES, network
from bench.revisions import ROOT, check_out, run_python


def _kernels(tree: Path, model: Path, folder: Path) -> set[str]:
    """The modules that the layoutc in `tree` generates, each named by its content."""
    folder.mkdir(parents=True)
    run_python(tree, Path(__file__).with_name("record_kernels.py"), model, folder)
    return {path.name for path in folder.iterdir()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES)
    arguments = parser.parse_args()

    (ROOT / "build").mkdir(exist_ok=True)
    output, changed = Path(tempfile.mkdtemp(prefix="kernels-", dir=ROOT / "build")), 0
    with tempfile.TemporaryDirectory() as temporary:
        tree, model = check_out(arguments.revision, Path(temporary)), Path(temporary, "model.onnx")
        for name in arguments.networks:
            onnx.save(network(name), model)
            before = _kernels(tree, model, output / name / "before")
            after = _kernels(ROOT, model, output / name / "after")
            counts = f"{len(before & after)} the same, {len(before - after)} gone"
            print(f"{name}: {counts}, {len(after - before)} new", flush=True)
            changed += len(before ^ after)
    print(f"The sources are in {output}")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
