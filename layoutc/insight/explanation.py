"""What selection and fusion decided for a model, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layoutc.batching import Batching
from layoutc.caching import keep_caches
from layoutc.codegen import plan_program
from layoutc.codegen.plan.node_order import Exchanges
from layoutc.compiler import Compiler
from layoutc.insight.fusions import Declined, declined_formulas, losing_groups
from layoutc.insight.quantisation import float_reasons
from layoutc.insight.ranges import At, Ranges, first_accepting
from layoutc.insight.solutions import Solutions
from layoutc.ir import Graph, Input, Node, Value
from layoutc.ir.binding import bound
from layoutc.ir.control import all_nodes, everywhere
from layoutc.ops import Concat, Dimshuffle, Elementwise, If, IntegerContraction, Loop
from layoutc.passes.blank_weights import BlankWeights
from layoutc.passes.selection import Candidate
from layoutc.passes.selection.problem import Problem, boundary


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
    note: str  # why a dimshuffle remains, which group it covers, why it runs in float, ...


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
    at = at or {}
    if compiler.keep_cache:
        kept, ranges = keep_caches(graph), Ranges.of(graph)
        return _explained(kept.graph, compiler, ranges, at, kept.offsets)
    batching = Batching.of(graph)
    plan = batching.graphs[first_accepting([Ranges.of(own) for _, own in batching.graphs], at)]
    (explanation,), _ = replace(batching, graphs=[plan]).compiled(
        lambda _, own: _explained(own, compiler, Ranges.of(own), at)
    )
    return explanation


def explain_as_it_is(
    graph: Graph, compiler: Compiler, state: Mapping[str, int], exchanges: Exchanges
) -> Explanation:
    """Of one device's part of a model."""
    return _explained(graph, compiler, Ranges.of(graph), {}, state, exchanges)


def _explained(
    graph: Graph,
    compiler: Compiler,
    ranges: Ranges,
    wanted: At,
    state: Mapping[str, int] | None = None,
    exchanges: Exchanges | None = None,
) -> Explanation:
    sizes, target = ranges.at(wanted), compiler.target
    solutions = Solutions(compiler.optimised(graph), compiler.select, sizes)
    selected, layers = everywhere(BlankWeights(), solutions.selected), solutions.layers
    program = plan_program(selected, target.kernels, state, exchanges)
    running, shown = set(program.nodes), _shown(selected, program.nodes)
    places, in_float = {node: at for at, node in enumerate(shown)}, float_reasons(graph)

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
            is_float = not isinstance(node.op, IntegerContraction | Elementwise)
            reasons = (in_float[x] for x in layers(node) if is_float and x in in_float)
            note = "; ".join(filter(None, [note, *dict.fromkeys(reasons)]))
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
        for declined in (
            *declined_formulas(x.problem.graph, x.plan),
            *losing_groups(x.problem, x.plan),
        )
    ]
    steps, at = list(map(step, shown)), ranges.by_name(sizes)
    return Explanation(target.machine.name, steps, declined, *memory, ranges.described(), at)


def _shown(selected: Graph, running: Sequence[Node]) -> list[Node]:
    """A copy that planning added comes after what it reads, and the kernel that runs before it."""
    places, place = {node: at for at, node in enumerate(all_nodes(selected))}, -1
    for node in running:
        read = (places.get(value.node, place) for value in node.inputs)
        place = places.setdefault(node, max([place, *read]))
    runs = set(running)
    shown = (x for x in places if x in runs or isinstance(x.op, Concat | If | Loop))
    return sorted(shown, key=places.__getitem__)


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
