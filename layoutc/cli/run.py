import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layoutc.cli.options import Device, Inputs, Library, Threads, by_name, read_array
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from layoutc.ir import Array


def run(
    library: Library,
    input: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    threads: Threads = None,
    device: Device = 0,
) -> None:
    """Run a compiled library on arrays from files."""
    from layoutc.runtime import load

    model = load(library, threads=threads, device=device)
    files = by_name("--input", input or (), list(model.inputs))
    results = model.run({name: read_array(path) for name, path in files.items()})
    if output:
        _save(results, output)
    for name, array in results.items():
        extremes = f", from {array.min():.6g} to {array.max():.6g}" if array.size else ""
        print(f"{name}: {model.outputs[name]}{extremes}")


def _save(arrays: Mapping[str, "Array"], path: Path) -> None:
    """Not `numpy.savez`, whose own keywords would clash with an output named "file"."""
    from numpy.lib.format import write_array

    try:
        with tempfile.TemporaryDirectory(prefix=".layoutc-", dir=path.parent) as folder:
            with zipfile.ZipFile(Path(folder, "outputs"), "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        write_array(member, array)
            Path(folder, "outputs").replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
