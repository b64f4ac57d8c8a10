"""Describing what a user's code can name, without importing anything private."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import get_origin

import numpy as np
from onnx import TensorProto, helper

import layoutc
from layoutc import extend

_OPERATORS = "add sub mul truediv radd rsub rmul rtruediv neg call getitem"


class _Seen(Exception):
    """Ends a compile once the kernel has been handed everything."""


def exposed():
    """The public names, and the objects that a user's kernel is given."""
    named = {name: getattr(layoutc, name) for name in layoutc.__all__}
    named |= {f"extend.{name}": getattr(extend, name) for name in extend.__all__}
    named |= _handed("cpu", extend.CpuKernel, lambda routine: routine.launch())
    named |= _handed("cuda", extend.CudaKernel, extend.launch_blocks)
    return named


def _handed(target, base, launch):
    seen = {}

    @dataclass(frozen=True)
    class Probe(base):
        name = "probe"
        ops = (extend.Softmax,)

        @classmethod
        def candidates(cls, op, node, menu):
            layout = node.output.type.layout
            candidate = cls(menu.machine).offer([layout], [layout], 1)
            seen.update(menu=menu, choices=menu.choices, machine=menu.machine, layout=layout)
            seen.update(algorithm=candidate.algorithm)
            yield candidate

        def lower(self, op, routine):
            with launch(routine) as code:
                (span,) = code.spans(4, 4)
                seen.update(routine=routine, code=code, view=routine.inputs[0], span=span)
                raise _Seen

    @extend.rule
    def watch(node, rewriter):
        seen.update(rewriter=rewriter)

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 8]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Softmax", ["x"], ["y"], "layer")], "g", [x], [y])
    pipeline = extend.STANDARD.then(watch).with_kernels(Probe).pinning("layer", algorithm="probe")
    with suppress(_Seen):
        layoutc.compile(helper.make_model(graph), target=target, pipeline=pipeline)
    return {f"{target} {name}": value for name, value in seen.items()}


def describe(thing):
    """Each member's parameters, or None if it takes none. "()" stands for calling the thing."""
    thing = get_origin(thing) or thing
    if thing is np.ndarray or getattr(thing, "__module__", "") in ("types", "typing"):
        return {}  # an alias for annotations
    if inspect.isfunction(thing):
        return {"()": parameters(thing)}
    kind = thing if inspect.isclass(thing) else type(thing)
    own = [base for base in kind.__mro__ if base.__module__.startswith("layoutc")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= set(getattr(thing, "__dict__", ()))
    operators = {f"__{name}__" for name in _OPERATORS.split()}
    members = {}
    for name in sorted(x for x in names if not x.startswith("_") or x in operators):
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        members[name] = parameters(member) if is_method else None
    if thing is kind and any("__init__" in vars(base) for base in own):
        members["()"] = parameters(kind)
    return members


def parameters(function):
    """Each as its name, its kind and its default."""
    return [
        [x.name, x.kind.name, _default(x.default)]
        for x in inspect.signature(function).parameters.values()
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return None
    return repr(value) if type(value) in (type(None), bool, int, float, str) else "..."
