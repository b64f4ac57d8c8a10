"""Compile all that `run` needs, with no GPU: `python -m bench.gpu.pack gpu.tar.xz`."""

import argparse
import json
import shutil
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import layoutc
from bench.gpu import agenda
from bench.gpu.build import build
from bench.gpu.cases import Case, Skipped
from bench.gpu.isolation import Failed, isolated
from bench.gpu.run import CASES
from bench.gpu.session import worker_count
from layoutc.errors import LayoutcError

_BENCH, _PACKAGE = Path(__file__).parents[1], Path(layoutc.__file__).parent
_RUNNER = "__init__.py", "tolerance.py", "writer.py", "gpu"
_RUNTIME = "__init__.py", "errors.py", "ir", "ops", "runtime"
_MODES: dict[str, Any] = {".gz": "w:gz", ".xz": "w:xz"}
_LIMIT = 3600  # seconds for one case


def fill(folder: Path, cases: list[Case]) -> None:
    for source, names in ((_BENCH, _RUNNER), (_PACKAGE, _RUNTIME)):
        (folder / source.name).mkdir()
        for name in names:
            copy = shutil.copytree if (source / name).is_dir() else shutil.copy
            copy(source / name, folder / source.name / name)
    (files := (folder / CASES).parent).mkdir()
    builders = agenda.builders()

    def packed(case: Case) -> dict[str, object]:
        skipped = None
        try:
            with isolated(builders, partial(build, case, files, is_weightless=True)) as advance:
                advance(_LIMIT)
        except Skipped as reason:
            skipped = str(reason)
        except Failed as failure:
            raise Failed(f"{case}: {failure}") from None
        print(f"{case}: {skipped or 'built'}\n", end="", flush=True)
        return {"case": asdict(case), "skipped": skipped}

    with ThreadPoolExecutor(worker_count()) as pool:
        (folder / CASES).write_text(json.dumps(list(pool.map(packed, cases))))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="a .tar.xz, or a larger .tar.gz")
    parser.add_argument("--target", default="cuda", help="cuda:sm_90 has the costs of an H100")
    agenda.add_options(parser, ["fp32", "tf32", "fp16"])  # NumPy alone cannot make bfloat16 weights
    options = parser.parse_intermixed_args(arguments)
    if options.archive.suffix not in _MODES:
        parser.error(f"{options.archive} must end in {' or '.join(_MODES)}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            fill(Path(folder), agenda.agenda(options.target, options))
        except (Failed, LayoutcError) as error:
            sys.exit(f"error: {error}")
        with tarfile.open(options.archive, _MODES[options.archive.suffix]) as archive:
            archive.add(folder, "layoutc-gpu", filter=lambda x: None if "pycache" in x.name else x)
    print(f"Wrote {options.archive} ({options.archive.stat().st_size / 2**20:.1f} MiB)")


if __name__ == "__main__":
    main()
