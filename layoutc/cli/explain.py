import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layoutc.cli.options import AsJson, Sizes, placement_request, sizes_by_name
from layoutc.cli.recipe import Recipe, takes_recipe
from layoutc.errors import UsageError

if TYPE_CHECKING:
    from layoutc.codegen import Progress
    from layoutc.insight.devices import DeviceReport
    from layoutc.insight.explanation import Explanation

_FOR_SOLVERS = "model", "target", "precision", "place", "devices"


@takes_recipe
def explain(
    recipe: Recipe,
    at: Sizes = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with the graph.")
    ] = None,
) -> None:
    """Show the kernels that a model compiles to, and why. Of a solver, show its devices' work."""
    from layoutc.insight import page, text
    from layoutc.progress import progress_bar

    if html:
        recipe.protect(html, "page")
    with progress_bar() as progress:
        explained = _explained(recipe, sizes_by_name("--at", at), progress)
    if html:
        try:
            html.write_text(page.render(explained, recipe.model.name), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}") from None
    if as_json:
        print(json.dumps(asdict(explained)))
    elif not html:
        print(text.render(explained))


def _explained(
    recipe: Recipe, at: Mapping[str, tuple[int, ...]], progress: "Progress"
) -> "Explanation | DeviceReport":
    from layoutc.insight import devices, explanation
    from layoutc.placement.compiler import PlacedCompiler
    from layoutc.train.solver_file import is_solver

    if is_solver(recipe.model):
        return _of_solver(recipe, progress)
    graph, compiler = recipe.prepared(progress)
    if not isinstance(compiler, PlacedCompiler):
        return explanation.explain(graph, compiler, at)
    if at:
        raise UsageError("placed layers have fixed sizes, so drop --at")
    return devices.explain_placed(graph, compiler)


def _of_solver(recipe: Recipe, progress: "Progress") -> "DeviceReport":
    from layoutc.train.communicator import Communicator
    from layoutc.train.resources import ResourceOptions
    from layoutc.train.solver_file import SolverFile
    from layoutc.train.solver_nets import explain_solver

    for field in fields(recipe):
        if field.name not in _FOR_SOLVERS and getattr(recipe, field.name) != field.default:
            raise UsageError(
                "a solver is explained under --target, --precision, --place and --devices alone"
            )
    request, file = placement_request(recipe.place, recipe.devices), SolverFile.read(recipe.model)
    options = ResourceOptions(recipe.target, precision=recipe.float_precision, request=request)
    return explain_solver(file, options.for_solver(file, Communicator(), progress))
