import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from layoutc.cli.options import AsJson, Sizes, sizes_by_name
from layoutc.cli.recipe import Recipe, takes_recipe
from layoutc.errors import UsageError


@takes_recipe
def explain(
    recipe: Recipe,
    at: Sizes = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with the graph.")
    ] = None,
) -> None:
    """Show the kernels that a model compiles to, and why."""
    from layoutc.insight import explanation, page, text
    from layoutc.progress import progress_bar

    if html:
        recipe.protect(html, "page")
    with progress_bar() as progress:
        explained = explanation.explain(*recipe.prepared(progress), sizes_by_name("--at", at))
    if html:
        try:
            html.write_text(page.render(explained, recipe.model.name), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}") from None
    if as_json:
        print(json.dumps(asdict(explained)))
    elif not html:
        print(text.render(explained))
