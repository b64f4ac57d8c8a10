import json
from dataclasses import asdict
from pathlib import Path

import typer

from layoutc.cli.options import AsJson, Device, Inputs, by_name
from layoutc.cli.recipe import Recipe, takes_recipe


@takes_recipe
def verify(
    recipe: Recipe, input: Inputs = None, device: Device = 0, as_json: AsJson = False
) -> None:
    """Compare a compiled model with the reference, on seeded inputs or on those given."""
    from layoutc.data.arrays import mapped
    from layoutc.insight.verification import verify_model
    from layoutc.progress import progress_bar

    with progress_bar() as progress:
        graph = recipe.graph()
        files = by_name("--input", input or (), list(graph.inputs))
        given = {name: mapped(Path(path)) for name, path in files.items()}
        compiler = recipe.compiler(progress)
        verdict = verify_model(graph, compiler, given, recipe.model, recipe.precision, device)

    if as_json:
        print(json.dumps(asdict(verdict) | {"is_right": verdict.is_right}))
    else:
        for output in verdict.outputs:
            peer, word = output.from_onnxruntime, "right" if output.is_right else "WRONG"
            print(
                f"{output.name!r}: {word}. It is {output.error:.1e} "
                f"from the reference, and may be {output.allowed:.1e}"
                + (f"; it is {peer:.1e} from onnxruntime" if peer is not None else "")
            )
        print(*filter(None, [verdict.note, verdict.culprit]), sep="\n")
    raise typer.Exit(0 if verdict.is_right else 1)
