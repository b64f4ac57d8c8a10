"""Names, parameters, flags and examples that programs for earlier releases use."""

import json
import re
import runpy

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.extend import STANDARD
from tests.networks.small import filters
from tests.releases.surface import describe, exposed, parameters
from tests.support import assert_matches, normal

POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"


def takes_the_same_calls(old, new):
    """It may take more, if those are optional."""
    by_name = {name: (kind, default) for name, kind, default in new}
    for at, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in [x for _, x, _ in new]:
                return False
            continue
        if name not in by_name or default not in (None, by_name[name][1]):
            return False
        if kind in POSITIONAL and (at >= len(new) or new[at][:2] != [name, kind]):
            return False
    added = [x for x in new if x[0] not in [name for name, _, _ in old]]
    return all(default or kind.startswith("VAR_") for _, kind, default in added)


def test_every_public_name_keeps_its_members_and_parameters(release):
    things, broken = exposed(), []
    members = {name: describe(thing) for name, thing in things.items()}
    for line in (release / "names.jsonl").read_text().splitlines():
        name, member, old = json.loads(line)
        if name not in things:
            broken.append(f"{name} is gone")
        elif member and member not in members[name] and not hasattr(things[name], member):
            broken.append(f"{name} has no {member}")
        elif old is not None:
            new = members[name].get(member) or parameters(
                getattr(things[name], member, things[name])
            )
            # Users write an abstract method and never call it, so its parameters' names are theirs.
            is_abstract = getattr(
                getattr(things[name], member, None), "__isabstractmethod__", False
            )
            if not (len(old) == len(new) if is_abstract else takes_the_same_calls(old, new)):
                broken.append(f"{name}.{member} took {old}, and takes {new}")
    assert not broken, "\n".join(broken)


def test_passes_keep_their_names(release):
    def mine(graph):
        return graph

    names = json.loads((release / "passes.json").read_text())
    places = [STANDARD.before(name, mine).names.index("mine") for name in names]
    assert places == sorted(set(places))
    assert len(STANDARD.without(*names).names) == len(STANDARD.names) - len(names)


def test_commands_keep_their_flags(release, cli):
    for command, flags in json.loads((release / "flags.json").read_text()).items():
        offered = re.findall(r"--?[\w-]+", cli(command, "--help").stdout)
        assert set(flags.split()) <= set(offered), command


def example(release, file, name):
    return runpy.run_path(str(release / "examples" / file))[name]


def selected_text(dump):
    (path,) = dump.glob("*-select.ir")
    return path.read_text()


def test_the_example_that_replaces_an_activation(release, cli, tmp_path):
    net, x = OnnxWriter(), normal(50) * 4
    onnx.save(net.model({"y": net.Sigmoid(net.input("x", [50]))}), tmp_path / "net.onnx")
    reference = f"{release}/examples/hard_sigmoid.py:hard_sigmoid"
    assert cli("compile", "net.onnx", "--pass", reference, cwd=tmp_path).returncode == 0
    outputs = layoutc.load(tmp_path / "net.so").run({"x": x})
    assert_matches(outputs, {"y": np.clip(x / 6 + 0.5, 0, 1)})


def test_the_example_that_folds_a_normalisation(release, tmp_path):
    net, (mean, deviation) = OnnxWriter(), np.float32([[3, -2, 1], [0.5, 2, 4]]).reshape(2, 3, 1, 1)
    x = net.Div(net.Sub(net.input("x", [1, 3, 6, 5]), mean), deviation)
    model = net.model({"y": net.Conv(x, filters(8, 3, 3, 3), normal(8), pads=[1] * 4)})
    pipeline, inputs = (
        example(release, "fold_normalisation.py", "pipeline"),
        {"x": normal(1, 3, 6, 5)},
    )
    outputs = layoutc.compile(model, pipeline=pipeline, dump=tmp_path).run(inputs)
    assert_matches(outputs, OnnxRuntime(model).run(inputs))
    assert "= elementwise(" not in selected_text(tmp_path)


@pytest.mark.parametrize("kind", ["cpu", "cuda:sm_80"])
def test_the_example_with_its_own_kernels(release, request, tmp_path, kind):
    if kind != "cpu":
        request.getfixturevalue("driver")
    net, inputs = OnnxWriter(), {"x": normal(2, 2, 7, 21)}
    model = net.model({"y": net.Softmax(net.input("x", [2, 2, 7, 21]), axis=1)})
    pipeline = example(release, "two_way_softmax.py", "pipeline")
    outputs = layoutc.compile(model, target=kind, pipeline=pipeline, dump=tmp_path).run(inputs)
    assert_matches(outputs, OnnxRuntime(model).run(inputs))
    assert " by two_way(" in selected_text(tmp_path)
