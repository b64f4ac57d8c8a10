"""In the unpacked archive, on a machine with a GPU: `python -m bench.gpu.run`.

It needs NumPy and cffi, and PyTorch for the times of cuDNN.
"""

import argparse
import ctypes
import json
import sys
import time
from pathlib import Path

from bench.gpu.cases import Case, matching
from bench.gpu.measure import Machine
from bench.gpu.results import Results
from bench.gpu.session import Session
from layoutc.errors import LayoutcError
from layoutc.runtime.gpu import CudaDevice

CASES = Path("cases", "cases.json")  # within the archive


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, help="the GPU")
    parser.add_argument("--minutes", type=float, default=7.5, help="then nothing more is run")
    parser.add_argument("--output", type=Path, default=Path("build/gpu"), help="for the results")


def machine_at(device: int) -> Machine:
    """The stand-in is known by its own functions, however it was loaded."""
    CudaDevice(device)
    return Machine(device, is_standin=hasattr(ctypes.CDLL("libcuda.so.1"), "standin_settings"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="of cases, such as 'kernels-*' or '*resnet50*'")
    parser.add_argument("--check-only", action="store_true", help="leave the peers out")
    add_options(parser)
    options, listing = parser.parse_args(), Path(__file__).parents[2] / CASES
    deadline = time.monotonic() + 60 * options.minutes
    if not listing.exists():
        sys.exit("Run this in the archive of bench.gpu.pack, or else run `make bench-gpu`.")
    packed = {Case(**x["case"]): x for x in json.loads(listing.read_text())}
    try:
        cases = [x for x in packed if not (options.check_only and x.is_peer)]
        cases, machine = matching(cases, options.patterns), machine_at(options.device)
    except LayoutcError as error:
        sys.exit(f"error: {error}")
    results = Results(cases, machine, options.output)
    for case in (x for x in cases if packed[x]["skipped"]):
        results.finish(case, "skipped", packed[case]["skipped"])
    session = Session(listing.parent, machine, results, deadline)
    session.run([x for x in cases if not packed[x]["skipped"]])
    print(results.summary())
    sys.exit(results.has_faults)


if __name__ == "__main__":
    main()
