"""One refusal lists every op that is not supported, wherever it stands."""

import re

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

import layoutc
from bench.writer import OnnxWriter
from layoutc.errors import ModelError


def node(op, result, domain="org.mine"):
    return helper.make_node(op, ["x"], [result], domain=domain)


def body(op, domain="org.mine"):
    nodes = [node("Dead", "unread"), node(op, "inner", domain)]
    return helper.make_graph(nodes, "body", [], [ValueInfoProto(name="inner")])


def listed(model):
    with pytest.raises(ModelError, match="ops that are not supported") as refusal:
        layoutc.read(model)
    return sorted(re.findall(r"^  org\.mine\.(\w+)", str(refusal.value), re.MULTILINE))


def test_ops_in_functions_branches_and_loops_are_listed_with_the_rest():
    net = OnnxWriter()
    x, flag = net.input("x", [2]), net.input("flag", [], np.bool_)
    results = [
        net.Outer(x, domain="org.mine"),
        net.Function(x, domain="org.mine"),
        net.If(flag, then_branch=body("Then"), else_branch=body("Else")),
        net.Loop("", flag, body=body("Looped")),
        net.Scan(x, body=body("Scanned"), num_scan_inputs=1),
    ]
    model = net.model({f"y{at}": x for at, x in enumerate(results)})
    function = helper.make_function("org.mine", "Function", ["x"], ["y"], [node("Called", "y")], [])
    model.functions.append(function)
    assert listed(model) == ["Called", "Else", "Looped", "Outer", "Scanned", "Then"]


def branching(*conditions):
    net = OnnxWriter()
    net.input("x", [2])
    results = (
        net.If(np.array(flag), then_branch=body(f"Then{at}"), else_branch=body("Relu", ""))
        for at, flag in enumerate(conditions)
    )
    return net.model({f"y{at}": x for at, x in enumerate(results)})


def test_a_branch_that_is_dropped_refuses_nothing():
    assert list(layoutc.read(branching(False)).outputs) == ["y0"]


def test_a_branch_that_is_taken_brings_up_those_after_it():
    assert listed(branching(True, True)) == ["Then0", "Then1"]
