"""Compile all that `run` needs, with no GPU: `python -m bench.gpu.pack gpu.tar.xz`."""

import argparse
import gzip
import json
import lzma
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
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

Compress = Callable[[bytes], bytes]

_BENCH, _PACKAGE = Path(__file__).parents[1], Path(layoutc.__file__).parent
_RUNNER = "__init__.py", "tolerance.py", "writer.py", "gpu"
_RUNTIME = "__init__.py", "errors.py", "ir", "ops", "runtime"
_RUNNER_BYTES = 1 << 19
_FORMATS: dict[str, Any] = {".gz": ("w:gz", gzip.compress), ".xz": ("w:xz", lzma.compress)}
_LIMIT = 3600  # seconds for one case


def fill(folder: Path, cases: list[Case], compress: Compress, room: float) -> None:
    for source, names in ((_BENCH, _RUNNER), (_PACKAGE, _RUNTIME)):
        (folder / source.name).mkdir()
        for name in names:
            copy = shutil.copytree if (source / name).is_dir() else shutil.copy
            copy(source / name, folder / source.name / name)
    (files := (folder / CASES).parent).mkdir()
    with ThreadPoolExecutor(worker_count()) as pool:
        reasons = pool.map(partial(_built, agenda.builders(), files), cases)
        skipped = dict(zip(cases, reasons, strict=True))
        sizes = pool.map(
            lambda x: sum(len(compress(y.read_bytes())) for y in _own(x, files)), cases
        )
        for case in beyond(room - _RUNNER_BYTES, dict(zip(cases, sizes, strict=True))):
            skipped[case] = "there was no room for it in the archive"
            print(f"{case}: {skipped[case]}")
            for path in _own(case, files):
                path.unlink()
    listing = [{"case": asdict(case), "skipped": skipped[case]} for case in cases]
    (folder / CASES).write_text(json.dumps(listing))


def beyond(room: float, sizes: Mapping[Case, int]) -> Iterator[Case]:
    """The cases that do not fit. The corpus's largest models are the first to be left out."""
    for case in sorted(sizes, key=lambda x: sizes[x] * (x.kind == "corpus")):
        if sizes[case] > max(room, 0):
            yield case
        else:
            room -= sizes[case]


def _built(builders: Any, files: Path, case: Case) -> str | None:
    """Gives the reason if it is skipped."""
    skipped = None
    try:
        with isolated(builders, partial(build, case, files, is_weightless=True)) as advance:
            advance(_LIMIT)
    except Skipped as reason:
        skipped = str(reason)
    except Failed as failure:
        raise Failed(f"{case}: {failure}") from None
    print(f"{case}: {skipped or 'built'}\n", end="", flush=True)
    return skipped


def _own(case: Case, files: Path) -> list[Path]:
    return list(files.glob(f"{case}.*"))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="a .tar.xz, or a larger .tar.gz")
    parser.add_argument("--target", default="cuda", help="cuda:sm_90 has the costs of an H100")
    parser.add_argument("--mib", type=float, default=64, help="the most that it may take")
    agenda.add_options(parser, ["fp32", "tf32", "fp16"])  # NumPy alone cannot make bfloat16 weights
    options = parser.parse_intermixed_args(arguments)
    if options.archive.suffix not in _FORMATS:
        parser.error(f"{options.archive} must end in {' or '.join(_FORMATS)}")
    mode, compress = _FORMATS[options.archive.suffix]
    with tempfile.TemporaryDirectory() as folder:
        try:
            fill(
                Path(folder), agenda.agenda(options.target, options), compress, options.mib * 2**20
            )
        except (Failed, LayoutcError) as error:
            sys.exit(f"error: {error}")
        with tarfile.open(options.archive, mode) as archive:
            archive.add(folder, "layoutc-gpu", filter=lambda x: None if "pycache" in x.name else x)
    print(f"Wrote {options.archive} ({options.archive.stat().st_size / 2**20:.1f} MiB)")


if __name__ == "__main__":
    main()
