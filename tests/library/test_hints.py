import re
import sys
from pathlib import Path

import pytest

import layoutc
from layoutc.optional import needing

ROOT = Path(__file__).parents[2]


def test_a_missing_package_is_named_as_the_index_knows_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(layoutc.LayoutcError, match=r"Decoding needs PIL.*`pip install pillow`"):
        needing("PIL.Image", "Decoding")


def test_nothing_says_to_install_layoutc_by_name():
    """That name on the public index is not ours."""
    sources = [x for f in ("layoutc", "codegen", "runtime") for x in (ROOT / f).rglob("*.py")]
    texts = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *sources]
    assert not [x for x in texts if re.search(r"install +['\"]?layoutc", x.read_text())]
