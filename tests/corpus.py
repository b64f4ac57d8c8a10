import os
from pathlib import Path

import pytest


def corpus_path(*parts):
    if not (folder := os.environ.get("LAYOUTC_CORPUS")):
        pytest.skip("LAYOUTC_CORPUS does not name the folder of real models")
    return Path(folder, *parts)
