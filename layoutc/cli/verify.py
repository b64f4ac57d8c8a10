import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from layoutc.cli.options import AsJson, Inputs, Sizes, by_name, sizes_by_name
from layoutc.cli.recipe import Recipe, takes_recipe

if TYPE_CHECKING:
    from layoutc.insight.verdicts import OutputVerdict


@takes_recipe
def verify(
    recipe: Recipe,
    input: Inputs = None,
    at: Sizes = None,
    as_json: AsJson = False,
) -> None:
    """Compare a compiled model with the reference, on seeded inputs or on those given."""
    from layoutc.data.arrays import mapped
    from layoutc.insight.verification import verify_model
    from layoutc.progress import progress_bar

    sizes = sizes_by_name("--at", at)
    with progress_bar() as progress:
        graph, compiler = recipe.prepared(progress)
        files = by_name("--input", input or (), list(graph.inputs))
        given = {name: mapped(Path(path)) for name, path in files.items()}
        verdict = verify_model(
            graph, compiler, given, recipe.model, recipe.float_precision, recipe.device, sizes
        )

    if as_json:
        print(json.dumps(asdict(verdict) | {"is_right": verdict.is_right}))
    else:
        if verdict.sizes and verdict.is_right:
            print("The worst of these sizes:", *verdict.sizes, sep="\n  ")
        elif verdict.sizes:
            print(f"At {verdict.sizes[-1]}:")
        print(*map(_described, verdict.outputs), sep="\n")
        print(*filter(None, [verdict.note, verdict.culprit]), sep="\n")
    raise typer.Exit(0 if verdict.is_right else 1)


def _described(output: "OutputVerdict") -> str:
    text = f"{output.name!r}: {'right' if output.is_right else 'WRONG'}. "
    peer = output.from_onnxruntime
    if output.allowed:
        text += f"It is {output.error:.1e} from the reference, and may be {output.allowed:.1e}"
        text += "" if peer is None else f"; it is {peer:.1e} from onnxruntime"
    else:
        text += f"It must equal the reference, and {100 * output.error:.3g}% of it differs"
        text += "" if peer is None else f"; {100 * peer:.3g}% differs from onnxruntime"
    if output.ties:
        text += f". Not counted: {output.ties:,} element(s) that a tie decided the other way"
    return text
