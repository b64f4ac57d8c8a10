"""A Caffe solver, and the nets that it names."""

import re
from dataclasses import dataclass
from pathlib import Path

from layoutc.errors import ModelError, UsageError
from layoutc.frontends.caffe.loader import load_net
from layoutc.frontends.caffe.prototxt import parse_prototxt
from layoutc.frontends.caffe.schema import NetProto, SolverProto
from layoutc.frontends.caffe.upgrade import upgraded
from layoutc.frontends.files import Format, as_text, format_of, read_model_file
from layoutc.protos import Proto

_TRAIN_FIELDS = "net", "net_param", "train_net", "train_net_param"


@dataclass(frozen=True)
class SolverFile:
    """A solver's settings, with its training net and its test nets."""

    path: Path
    settings: Proto
    training: Proto
    tests: list[Proto]

    @classmethod
    def read(cls, path: Path) -> "SolverFile":
        if (text := as_text(read_model_file(path))) is None:
            raise UsageError(f"{path} is not text. `layoutc train` takes a solver's prototxt.")
        solver = parse_prototxt(text, str(path), SolverProto())
        for field in solver.unknown_fields:
            if field.path in ("layer", "layers", "name", "input"):
                raise UsageError(f"{path} is a network. Name the solver that trains it.")
            what = f"the value {field.value} of" if field.value else "the field"
            raise ModelError(f"{field.found_at}: {what} {field.path!r} is not known in a solver")
        if len(given := [x for x in _TRAIN_FIELDS if solver.HasField(x)]) != 1:
            raise ModelError(f"{path} must have exactly one of {', '.join(_TRAIN_FIELDS)}")

        sources = [*solver.test_net_param, *solver.test_net]
        if given[0] in ("net", "net_param"):
            sources += [getattr(solver, given[0])] * (len(solver.test_iter) - len(sources))
        if len(solver.test_iter) != len(sources) or len(solver.test_state) not in (0, len(sources)):
            raise ModelError(
                f"{path} needs one test_iter for each test net, and as many test_state or none"
            )
        states = list(solver.test_state) or [None] * len(sources)
        tests = [_net(path, source, state) for source, state in zip(sources, states, strict=True)]
        return cls(path, solver, _net(path, getattr(solver, given[0]), solver.train_state), tests)

    @property
    def prefix(self) -> Path:
        """Of the snapshots' names. By default, and inside a folder, it is the solver's own name."""
        given = self.settings.snapshot_prefix
        if given and (Path(given).is_dir() or given.endswith("/")):
            return Path(given, self.path.stem)
        return Path(given) if given else self.path.with_suffix("")


def is_solver(path: Path) -> bool:
    """As opposed to a model. No net has a field of these names."""
    if format_of(path) is not Format.PROTOTXT:
        return False
    lines = as_text(read_model_file(path)) or ""
    return bool(re.search(rf"^\s*({'|'.join(_TRAIN_FIELDS)})\s*[:{{]", lines, re.MULTILINE))


def _net(solver: Path, source: Proto, state: Proto) -> Proto:
    if not isinstance(source, str):
        (net := NetProto()).CopyFrom(source)
        net.found_at = str(solver)
        upgraded(net)
    elif Path(source).exists():
        net = load_net(source)
    else:
        raise ModelError(
            f"{solver} names the net {source}, which is not there. "
            "Paths in a solver are relative to the working folder."
        )
    if state is not None:
        net.state.MergeFrom(state)
    return net
