"""Branches and loops in libraries."""

import pytest

from tests.control.models import CASES
from tests.support import compiled

QUICK = ("swapping", "until small", "found in a branch")


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.sweep) for x in CASES]
)
def test_it_agrees_with_onnxruntime(name, target):
    CASES[name].check(compiled(CASES[name].read(), target).model.run)
