"""`make bench-gpu`: check every kernel on this machine's GPU, and time networks beside cuDNN."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench import report
from bench.gpu import agenda, run
from bench.gpu.build import build
from bench.gpu.cases import Case
from bench.gpu.isolation import isolated
from bench.gpu.results import Results
from bench.gpu.session import Session, load_standin
from bench.tolerance import TOLERANCES
from layoutc.codegen import target_named
from layoutc.codegen.cuda.emit.nvcc import find_nvcc
from layoutc.errors import LayoutcError, UsageError
from layoutc.runtime.gpu import CudaDevice

_PAGE = report.PAGE.with_name("cuda.md")


def _target_for(device: CudaDevice, precisions: list[str]) -> str:
    """What would fail every case is found before any is built."""
    name = f"cuda:sm_{device.capability}"
    for precision in precisions:
        target_named(name, precision)  # type: ignore[arg-type]
    if device.cuda_major < (major := find_nvcc().major):
        raise UsageError(
            f"nvcc is from CUDA {major}, and the driver knows only {device.cuda_major}. "
            "Upgrade the driver, or name an older toolkit in CUDA_HOME."
        )
    return name


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    agenda.add_options(parser, list(TOLERANCES))
    run.add_options(parser)
    options = parser.parse_intermixed_args(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    if options.standin:
        load_standin()
    try:
        machine = run.machine_at(options.device)
        target = _target_for(CudaDevice(options.device), options.precisions)
        cases = agenda.agenda(target, options)
    except LayoutcError as error:
        sys.exit(f"error: {error}")

    results, builders = Results(cases, machine, options.output), agenda.builders()
    # Libraries take gigabytes, which /tmp may keep in memory.
    with tempfile.TemporaryDirectory(dir=options.output, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).absolute()

        def built(case: Case, seconds: float) -> None:
            with isolated(builders, partial(build, case, folder, is_weightless=False)) as advance:
                advance(seconds)

        Session(folder, machine, results, deadline, built, loads_standin=options.standin).run(cases)
    print(results.summary())
    is_whole = not (options.patterns or options.batches) and options.networks == parser.get_default(
        "networks"
    )
    if is_whole and not machine.is_standin and not results.has_faults:
        report.replace_section("gpu", results.speed, _PAGE)
    sys.exit(results.has_faults)


if __name__ == "__main__":
    main()
