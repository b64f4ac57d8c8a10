"""A reference kernel runs each instruction whose layout or ordering our own kernels rely on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.gpu.families import FAMILIES, PRODUCTS, family_graph
from tests.evidence.compilers import cutlass_flags, import_triton

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(3600), pytest.mark.xdist_group("coverage")]

PRECISIONS = {
    "sm_75": ["fp32", "fp16"],
    "sm_80": ["fp32", "tf32", "fp16", "bf16"],
    "sm_90a": ["tf32", "fp16", "bf16"],
}

RELIED_ON = re.compile(
    r"(mma|wgmma|ldmatrix|stmatrix|movmatrix|cp|shfl|vote|elect|bar|barrier|mbarrier|atom|red|fence"
    r"|membar|griddepcontrol|setmaxnreg|mapa)\.|(ld|st)\..*(acquire|release|relaxed|volatile)"
)

# Hints, defaults that may be spelled out, what an atomic or a vote computes, and saturation.
IMMATERIAL = re.compile(
    r"L2::.*|ca|cg|aligned|cta|tile|add|inc|and|or|any|ballot|pred|satfinite|[bus](32|64)"
)


def form_of(opcode):
    """Its modifiers may come in any order. wgmma's fragments repeat along n, so n is left out."""
    opcode = re.sub(r"m64n\d+", "m64n", re.sub(r"shared::\w+", "shared", opcode))
    name, *modifiers = opcode.split(".")
    kept = sorted(x for x in modifiers if not IMMATERIAL.fullmatch(x))
    return "bar" if name == "barrier" else name, *kept


@pytest.fixture(scope="module")
def reference_forms(tmp_path_factory):
    """The references run in a process of their own, since their tests may go to other workers."""
    cutlass_flags(), import_triton()
    here, listing = Path(__file__).parent, tmp_path_factory.mktemp("references") / "opcodes"
    tests = *here.glob("test_*cutlass.py"), *here.glob("test_*triton.py")
    command = sys.executable, "-m", "pytest", "-qx", "-m", "sweep", *tests
    subprocess.run(command, env=os.environ | {"OPCODES_OF_REFERENCES": str(listing)}, check=True)
    return {form_of(opcode) for opcode in listing.read_text().split()}


@pytest.mark.parametrize(
    ("arch", "precision", "family"),
    [
        (arch, precision, family)
        for arch, precisions in PRECISIONS.items()
        for precision in precisions
        for family in (FAMILIES if (arch, precision) == ("sm_80", "fp32") else PRODUCTS)
    ],
)
def test_a_reference_has_run_each_form(reference_forms, cuda, tmp_path, arch, precision, family):
    target = cuda(precision, arch)
    graph, _ = family_graph(family, target, precision, each=2)
    if not graph.outputs:
        pytest.skip("this target has no such kernel in this precision")
    target.write_trial(graph, library := tmp_path / "family.so")
    ptx = b"".join(re.findall(rb"\.target sm_[^\0]*", library.read_bytes())).decode()
    opcodes = set(re.findall(r"(?<=[\s{;])[a-z]+\.[\w.:]+", ptx))
    assert any(opcode.startswith("st.global") for opcode in opcodes)
    relied_on = {x for x in opcodes if RELIED_ON.match(x) and "prefetch" not in x}
    assert not {opcode for opcode in relied_on if form_of(opcode) not in reference_forms}
