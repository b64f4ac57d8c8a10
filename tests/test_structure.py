"""What keeps the source easy to walk through."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = "layoutc", "codegen", "passes", "runtime"
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
CLASSES = [
    (path.relative_to(ROOT), node)
    for path in sorted({path.resolve() for path in SOURCES})
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.ClassDef)
]


def test_every_class_says_what_it_is():
    assert not [f"{path}: {x.name}" for path, x in CLASSES if not ast.get_docstring(x)]


def test_no_two_classes_share_a_name():
    counts = Counter(x.name for _, x in CLASSES)
    assert not [f"{path}: {x.name}" for path, x in CLASSES if counts[x.name] > 1]


def test_no_folder_of_codegen_has_more_than_15_modules():
    counts = Counter(path.parent for path in (ROOT / "codegen").rglob("*.py"))
    assert max(counts.values()) <= 15, counts.most_common(1)
