import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from layoutc.cli.options import sizes_of
from layoutc.cli.recipe import Recipe, takes_recipe


@takes_recipe
def compile(
    recipe: Recipe,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT.so",
            help="By default, the model's name. OUT.a is static.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            metavar="PREFIX", help="Prefix of the C symbols. By default, the output's name."
        ),
    ] = None,
    batch: Annotated[
        str | None,
        typer.Option(metavar="1,16", help="Batch sizes to plan for. By default, the model's own."),
    ] = None,
) -> None:
    """Compile a model to a shared library and a C header."""
    from layoutc.insight.ranges import Ranges
    from layoutc.progress import progress_bar

    sizes = sizes_of("--batch", batch, "1,16") if batch else ()
    started = time.perf_counter()
    with progress_bar() as progress:
        from layoutc.codegen import Destination

        destination = Destination.checked(output or Path(f"{recipe.model.stem}.so"), name)
        recipe.protect(destination.library, "library")
        graph, compiler = recipe.prepared(progress)
        bundle = compiler.build(graph, destination, sizes)

    library, seconds = destination.library, time.perf_counter() - started
    print(
        f"Wrote {library} ({library.stat().st_size / 1e6:.1f} MB) and {destination.header} "
        f"for {compiler.name} in {seconds:.1f} s",
        file=sys.stderr,
    )
    program = bundle.entries[-1].program
    for line in Ranges.of_program(program).described():
        print(f"  {line}", file=sys.stderr)
    if bundle.axes.why_fixed and len(bundle.entries) > 1:
        print("  A batch of 1, which a guard leaves out, has a plan of its own.", file=sys.stderr)
