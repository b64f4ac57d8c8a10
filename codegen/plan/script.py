"""What the host does between the steps of a program that has run-time sizes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layoutc.codegen.plan.buffer_assignment import Address
from layoutc.ir import Graph, Guard, Node, Symbol
from layoutc.ir.binding import symbols_in
from layoutc.ir.guards import Condition, assumptions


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


Command = RunSteps | ReadCount | Check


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


def script_of(
    steps: Mapping[Node, range],
    counts: Mapping[Node, ReadCount],
    checks: Sequence[Check],
    known: Iterable[Symbol],
) -> list[Command]:
    """Each check comes as soon as its symbols are known."""
    script: list[Command] = []
    symbols, waiting = set(known), {check: symbols_in(check.condition) for check in checks}

    def check_what_is_due() -> None:
        for check in [check for check, own in waiting.items() if symbols.issuperset(own)]:
            script.append(check)
            del waiting[check]

    check_what_is_due()
    for node, own in steps.items():
        if node in counts:
            script.append(counts[node])
            symbols.add(counts[node].symbol)
            check_what_is_due()
        elif script and isinstance(script[-1], RunSteps):
            script[-1] = RunSteps(range(script[-1].steps.start, own.stop))
        else:
            script.append(RunSteps(own))
    return script
