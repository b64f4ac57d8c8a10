"""What the host does between the steps of a program that has run-time sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.ir import Graph, Guard, Node, Symbol
from layoutc.ir.binding import symbols_in
from layoutc.ir.guards import Condition, assumptions
from layoutc.ops import If, Loop


@dataclass(frozen=True)
class RunSteps:
    """Consecutive steps, all of whose sizes are known by now."""

    steps: range


@dataclass(frozen=True)
class ReadCount:
    """Gives a symbol the value that the steps so far have left at an address."""

    symbol: Symbol
    address: Address
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Check:
    """Ends the run with the `problem`, unless the condition holds."""

    condition: Condition
    problem: str
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Branch:
    """Follows one of two scripts. A `defined` symbol that it does not set is at its lowest."""

    condition: int
    then: Sequence[Command]
    otherwise: Sequence[Command]
    defined: tuple[Symbol, ...]


@dataclass(frozen=True)
class Repeat:
    """Follows a script as often as a loop says."""

    loop: Loop
    body: Sequence[Command]


Command = RunSteps | ReadCount | Check | Branch | Repeat


def checks_of(graph: Graph) -> list[Check]:
    """Its guards, and what its nodes assume besides, as those that a user's pass added may."""
    checks: dict[Condition, Check] = {}
    for node in graph.nodes:
        with assumptions() as assumed:
            node.op.infer(node.input_types)
        if isinstance(node.op, Guard) and not node.op.condition.verdict:
            assumed[node.op.condition] = node.op.problem
        for condition, problem in assumed.items():
            checks.setdefault(condition, Check(condition, problem, node.sources))
    return list(checks.values())


class Scriptwriter:
    """Writes the script of a graph or a body, from the steps of each node that runs."""

    def __init__(
        self,
        graph: Graph,
        steps: Mapping[Node, range],
        counts: Mapping[Node, ReadCount],
        scopes: Mapping[Node, Graph],
    ) -> None:
        self._counts = counts
        self._steps: dict[Graph, dict[Node, range]] = defaultdict(dict)
        for node, own in steps.items():
            self._steps[scopes.get(node, graph)][node] = own

    def script(self, graph: Graph, known: Iterable[Symbol]) -> list[Command]:
        """Each check comes as soon as its symbols are known, but not before its body starts."""
        script: list[Command] = []
        symbols, waiting = set(known), {x: symbols_in(x.condition) for x in checks_of(graph)}

        def check_what_is_due() -> None:
            for check in [check for check, own in waiting.items() if symbols.issuperset(own)]:
                script.append(check)
                del waiting[check]

        check_what_is_due()
        for node, own in self._steps[graph].items():
            if command := self._for_host(node, symbols):
                script.append(command)
                symbols.update(node.op.defines)
                check_what_is_due()
            elif script and isinstance(script[-1], RunSteps):
                script[-1] = RunSteps(range(script[-1].steps.start, own.stop))
            else:
                script.append(RunSteps(own))
        return script

    def _for_host(self, node: Node, known: set[Symbol]) -> Command | None:
        match op := node.op:
            case If():
                then, otherwise = (self.script(x, known) for x in (op.then, op.otherwise))
                return Branch(op.condition, then, otherwise, op.defines)
            case Loop():
                return Repeat(op, self.script(op.body, {*known, op.index}))
        return self._counts.get(node)
