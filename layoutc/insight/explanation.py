"""What selection and fusion decided for a model, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from layoutc.batching import Batching
from layoutc.codegen import plan_program
from layoutc.compiler import Compiler
from layoutc.insight.ranges import At, Ranges, first_accepting
from layoutc.insight.solutions import Solutions
from layoutc.ir import Graph, Input, Node, Value
from layoutc.ir.binding import Binding, bound
from layoutc.ir.control import all_nodes, everywhere
from layoutc.ops import Concat, Contraction, Dimshuffle, Elementwise, If, Loop
from layoutc.ops.axes import is_broadcast
from layoutc.passes.blank_weights import BlankWeights
from layoutc.passes.fuse_elementwise import why_not_joined
from layoutc.passes.fuse_epilogues import why_not_absorbed
from layoutc.passes.selection import Candidate, Match
from layoutc.passes.selection.problem import Plan, Problem, boundary


@dataclass(frozen=True)
class Choice:
    """One candidate for a kernel: its algorithm, its layouts and what it costs."""

    algorithm: str
    layouts: str
    cost: float  # cycles


@dataclass(frozen=True)
class ExplainedStep:
    """A kernel, a branch, a loop, or a concat whose parts are computed in place."""

    layers: list[str]
    op: str
    result: str
    layout: str
    reads: list[int]  # the steps whose results it needs
    chosen: Choice
    runner_up: Choice | None
    note: str  # why a dimshuffle remains, which group it covers, or that a concat is free


@dataclass(frozen=True)
class Declined:
    """A fusion that was not made, and why."""

    producer: list[str]
    reader: list[str]
    reason: str


@dataclass(frozen=True)
class Explanation:
    """All that `explain` reports of a model: its kernels, declined fusions and memory."""

    target: str
    steps: list[ExplainedStep]
    declined: list[Declined]
    weight_bytes: int
    arena_bytes: int
    live_bytes: int
    thread_bytes: int
    ranges: list[str]  # and guards. With any, memory is the most that a run can take
    at: dict[str, int]  # the sizes that shapes and costs are given for


def explain(graph: Graph, compiler: Compiler, at: At | None = None) -> Explanation:
    """Of the plan that a library would run at those sizes, or at the usual ones."""
    at, batching = at or {}, Batching.of(graph)
    plan = batching.graphs[first_accepting([Ranges.of(own) for _, own in batching.graphs], at)]
    (explanation,), _ = replace(batching, graphs=[plan]).compiled(
        lambda _, own: _explained(own, compiler, Ranges.of(own).at(at))
    )
    return explanation


def _explained(graph: Graph, compiler: Compiler, sizes: Binding) -> Explanation:
    solutions, target = (
        Solutions(compiler.optimised(graph), compiler.select, sizes),
        compiler.target,
    )
    selected, layers = everywhere(BlankWeights(), solutions.selected), solutions.layers
    program = plan_program(selected, target.kernels)
    running, shown = set(program.nodes), _shown(selected, program.nodes)
    places = {node: at for at, node in enumerate(shown)}
    ranges = Ranges.of_program(program)

    def source(value: Value) -> Node:
        """The step or input whose memory a value is."""
        while value.node not in places and value.node.inputs:
            value = value.node.inputs[0]
        return value.node

    def step(node: Node) -> ExplainedStep:
        if isinstance(node.op, Dimshuffle):
            samples = solutions.each[0].prices.samples
            chosen = target.kernels.copy(node.input_types[0], node.output.type.layout, samples)
            runner_up = None
            giver = source(node.inputs[0])
            takers = [x for x in shown if node in map(source, x.inputs)]
            note = _why_shuffled(node, giver, layers(giver), [y for x in takers for y in layers(x)])
            if node not in own and not takers and has_bodies:
                note = "a copy into a branch's or a loop's result, or into the caller's array"
        else:
            original, solution = solutions.origin(node)
            problem, prices, chosen = solution.problem, solution.prices, solution.plan[original]
            runner_up = _runner_up(original, chosen, problem.offers[original])
            note = _covered(chosen, problem) if node in running else _why_free(node)
            chosen, runner_up = (
                prices.of(original, chosen),
                runner_up and prices.of(original, runner_up),
            )
        return ExplainedStep(
            layers(node),
            node.op.mnemonic,
            str(node.types[0].with_shape(bound(node.types[0].shape, sizes))),
            str(node.types[0].layout),
            sorted({places[x] for x in map(source, node.inputs) if x in places}),
            _choice(chosen),
            _choice(runner_up) if runner_up else None,
            note,
        )

    own, has_bodies = set(all_nodes(selected)), len(solutions.each) > 1
    weights = sum(x.output.type.nbytes for x in own if x.outputs[0].constant is not None)
    memory = weights, program.arena_bytes, program.live_bytes, program.thread_bytes
    declined = [
        declined
        for x in solutions.each
        for declined in (*_declined(x.problem.graph, x.plan), *_losing_groups(x.problem, x.plan))
    ]
    steps, at = list(map(step, shown)), ranges.by_name(sizes)
    return Explanation(target.machine.name, steps, declined, *memory, ranges.described(), at)


def _shown(selected: Graph, running: Sequence[Node]) -> list[Node]:
    """A copy that planning added comes after the kernel that runs before it."""
    runs = set(running)
    shown = [x for x in all_nodes(selected) if x in runs or isinstance(x.op, Concat | If | Loop)]
    listed = set(shown)
    for at, node in enumerate(running):
        if node not in listed:
            shown.insert(shown.index(running[at - 1]) + 1 if at else 0, node)
    return shown


def _why_free(node: Node) -> str:
    match node.op:
        case If(condition):
            return f"the steps of one branch run, by {condition}"
        case Loop(count=count):
            return f"its body's steps run up to {count} times, and their costs are of one trip"
    return "its parts are computed in place"


def _choice(candidate: Candidate) -> Choice:
    layouts = " to ".join(map(str, (*candidate.inputs[:1], candidate.outputs[0])))
    return Choice(str(candidate.algorithm), layouts, round(candidate.cost))


def _covered(candidate: Candidate, problem: Problem) -> str:
    if not candidate.covers:
        return ""
    nodes = candidate.covers.nodes
    note = f"it covers {' and '.join(node.op.mnemonic for node in nodes)}"
    alone = [[c.cost for c in problem.offers[node] if not c.covers] for node in nodes]
    if all(alone):  # a pin may leave them none
        note += f", which apart take at least {sum(map(min, alone)):,.0f} cycles"
    return note


def _runner_up(node: Node, chosen: Candidate, offers: Sequence[Candidate]) -> Candidate | None:
    """Another algorithm that its neighbours would not notice, or failing that, other layouts."""

    def rank(candidate: Candidate) -> tuple[bool, float]:
        return boundary(node, candidate) != boundary(node, chosen), candidate.cost

    others = [x for x in offers if x != chosen and x.covers == chosen.covers]
    return min(others, key=rank, default=None)


def _why_shuffled(node: Node, giver: Node, given_by: list[str], wanted_by: list[str]) -> str:
    before, after = node.input_types[0].layout, node.output.type.layout
    origin = f"{_names(given_by)} writes"
    if isinstance(giver.op, Input):
        origin = f"the input {giver.op.name!r} arrives as"
    if not wanted_by:
        return f"{origin} {before}, and the caller gets an array of its own in plain order"
    return f"{origin} {before}, and {_names(wanted_by)} needs {after} or gains more than this costs"


def _names(layers: list[str]) -> str:
    return ", ".join(map(repr, list(dict.fromkeys(layers))[:3])) or "a kernel"


def _losing_groups(problem: Problem, plan: Plan) -> Iterator[Declined]:
    chosen = {candidate.covers for candidate in plan.values()}
    offered = (candidate for own in problem.offers.values() for candidate in own)
    cheapest: dict[Match, Candidate] = {}
    for candidate in sorted(offered, key=lambda candidate: candidate.cost):
        if candidate.covers and candidate.covers not in chosen:
            cheapest.setdefault(candidate.covers, candidate)
    for match, best in cheapest.items():
        cost = f"{best.algorithm.name} takes {best.cost:,.0f} cycles for the group"
        reason = f"{cost}, and the plan is cheaper without it"
        yield Declined(list(match.nodes[0].sources), list(match.nodes[-1].sources), reason)


def _declined(graph: Graph, plan: Plan) -> Iterator[Declined]:
    groups = {x: c.covers.nodes for c in plan.values() if c.covers for x in c.covers.nodes}
    returned = set(graph.outputs.values())
    for reader in (node for node in graph.nodes if isinstance(node.op, Elementwise)):
        for value in dict.fromkeys(reader.inputs):
            if value.node in groups.get(reader, ()):
                continue
            has_one_reader = len(graph.readers[value]) == 1 and value not in returned
            if isinstance(value.node.op, Contraction):
                reason = why_not_absorbed(value, reader, has_one_reader)
            elif isinstance(value.node.op, Elementwise):
                reason = why_not_joined(value, reader, has_one_reader)
            elif value.node.inputs and not is_broadcast(value.shape, reader.output.shape):
                reason = f"a {value.node.op.mnemonic} takes no epilogue"
            else:
                continue
            reason = reason or "the formula would be too long, or its pass did not run"
            yield Declined(list(value.node.sources), list(reader.sources), reason)
