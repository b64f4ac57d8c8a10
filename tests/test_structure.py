"""What keeps the source easy to walk through."""

import ast
import re
import sys
import types
from collections import Counter
from pathlib import Path

import pytest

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


@pytest.fixture(scope="module")
def worked_example():
    """The code of "Adding a kernel", as a module."""
    _, section = (ROOT / "docs/architecture.md").read_text().split("## Adding a kernel\n")
    blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    module = sys.modules["worked_example"] = types.ModuleType("worked_example")
    exec("\n".join(blocks), vars(module))
    return module


def test_the_kernel_in_the_docs(worked_example, target):
    target.kernels.adopt([worked_example.CpuReluPool, worked_example.CudaReluPool])
    worked_example.test_relu_pool(target)
