"""The checks that every pass gets: its text, its numbers, and a second run."""

import textwrap

from layoutc.ir import from_text, interpret, to_text, verify
from layoutc.ir.text import HEADER
from layoutc.ir.verifier import verify_symbols
from layoutc.passes import STANDARD
from layoutc.passes.checked import run_checked
from layoutc.passes.pipeline import steps_of
from tests.support import assert_matches, random_inputs


def parse(text):
    return from_text(f"{HEADER}\n{textwrap.dedent(text)}")


def assert_rewrites(run_pass, before, after):
    graph = parse(before)
    result = run_pass(graph)
    verify(result)
    assert to_text(result) == to_text(parse(after))
    inputs = random_inputs(graph)
    assert_matches(interpret(result, inputs), interpret(graph, inputs), 1e-6)
    assert to_text(run_pass(result)) == to_text(result)


def after_standard_passes(graph):
    for name, step in steps_of(STANDARD):
        graph = run_checked(name, step, graph)
        verify_symbols(graph)
    return graph


def assert_keeps(run_pass, text):
    assert_rewrites(run_pass, text, text)
