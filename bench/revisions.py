"""Running the layoutc of another git revision, beside this tree's."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def check_out(revision: str, parent: Path) -> Path:
    """Gives a new folder within `parent` that holds the revision's files."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def run_python(tree: Path, *arguments: object) -> None:
    """With the layoutc in `tree`, and an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(tree), "LAYOUTC_CACHE": cache}
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, env=environment, cwd=tree, check=True, stdout=subprocess.DEVNULL)
