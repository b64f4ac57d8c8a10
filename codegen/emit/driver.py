"""The C that works out an entry point's sizes in each run, and takes it through its steps.

Sizes lie in one table of integers, `v`. `prepare` fills in all that follows from the inputs'
shapes, and checks their guards. `drive` runs the steps, and reads the sizes that depend on data.
"""

import itertools
from collections.abc import Iterable, Iterator

from layoutc.codegen.emit.literals import c_string
from layoutc.codegen.plan.program import Program
from layoutc.codegen.plan.script import Branch, Check, Command, ReadCount, Repeat, RunSteps
from layoutc.ir.sizes import RUN, Applied, Size, highest, of_atom, symbols_of


class SizeTable:
    """Where each size of a library lies in `v`. Slot 0 holds 0, and slot 1 the count of runs."""

    def __init__(self) -> None:
        self._slots = {0: 0, RUN.size: 1}

    def __len__(self) -> int:
        return len(self._slots)

    def slot(self, size: int) -> int:
        return self._slots.setdefault(size, len(self._slots))

    def spelled(self, size: int, table: str = "v") -> str:
        return f"{table}[{self.slot(size)}]" if isinstance(size, Size) else str(size)

    def value(self, size: int) -> str:
        """As an `lc_value`."""
        return f"{{0, {self.slot(size)}}}" if isinstance(size, Size) else f"{{{size}, 0}}"


def driver_source(program: Program, number: int, table: SizeTable) -> str:
    early = _Statements(table, set())
    for check in program.guards:
        early.check(check)
    for symbol, ends in program.floors.items():
        early.assign_largest(symbol.size, ends)
    known = {*program.symbols, *program.floors}
    results = [size for type in program.outputs.values() for size in type.shape]
    for size in (*_sizes_of(program, range(len(program.steps))), *results):
        if known.issuperset(symbols_of(size)):
            early.computed(size)
        elif size in results:  # the most that the caller must have room for
            early.lines.append(f"{table.spelled(size)} = {highest(size)};")

    lines = _script(program.script, program, early)
    last = early.later()
    for size in results:
        last.computed(size)
    prepare = _function(f"prepare{number}", early.lines)
    return f"{prepare}\n{_function(f'drive{number}', [*lines, *last.lines])}"


class _Statements:
    """Lines of C, which compute each size that is not `ready` before they use it."""

    def __init__(self, table: SizeTable, ready: set[int]) -> None:
        self.table, self._ready = table, ready
        self.lines: list[str] = []

    def later(self) -> "_Statements":
        """For lines that run at some time after these."""
        return _Statements(self.table, set(self._ready))

    def computed(self, size: int) -> str:
        if isinstance(size, Size) and size not in self._ready:
            self._ready.add(size)
            if expression := self._expression(size):
                self.lines.append(f"{self.table.spelled(size)} = {expression};")
        return self.table.spelled(size)

    def assign_largest(self, size: int, candidates: Iterable[int]) -> None:
        first, *rest = map(self.computed, candidates)
        own = self.table.spelled(size)
        self.lines += [f"{own} = {first};", *(f"{own} = LC_MAXIMUM({own}, {x});" for x in rest)]

    def check(self, check: Check) -> None:
        condition = check.condition
        left, right = self.computed(condition.left), self.computed(condition.right)
        symbols = symbols_of(condition.left, condition.right)
        text = f"{check.problem}. That needs {condition}".replace("%", "%%")
        text += "".join(f", and {symbol} is %lld" for symbol in symbols)
        values = [self.computed(symbol.size) for symbol in symbols]
        self.refuse_unless(f"{left} {condition.relation} {right}", check.sources, text, values)

    def refuse_unless(
        self, condition: str, sources: tuple[str, ...], text: str, values: list[str]
    ) -> None:
        layer = f"layer {sources[0]!r}: ".replace("%", "%%") if sources else ""
        arguments = ", ".join([c_string(layer + text), *(f"(long long){x}" for x in values)])
        self.lines.append(f"if (!({condition})) return lc_refuse(run, {arguments});")

    def _expression(self, size: Size) -> str | None:
        """None for a symbol, which is given."""
        atom = size.atoms[0]
        if size != of_atom(atom):
            terms = (
                " * ".join([f"INT64_C({coefficient})", *(self.computed(of_atom(x)) for x in atoms)])
                for atoms, coefficient in size.terms.items()
            )
            return " + ".join(terms)
        if isinstance(atom, Applied):
            operands = ", ".join(map(self.computed, (atom.left, atom.right)))
            return f"LC_{atom.function.upper()}({operands})"
        return None


def _script(commands: Iterable[Command], program: Program, early: _Statements) -> list[str]:
    return [line for command in commands for line in _command(command, program, early)]


def _command(command: Command, program: Program, early: _Statements) -> list[str]:
    statements = early.later()
    match command:
        case RunSteps(steps):
            for size in _sizes_of(program, steps):
                statements.computed(size)
            statements.lines.append(f"LC_CHECKED(lc_run_steps(run, {steps.start}, {len(steps)}));")
        case ReadCount(symbol, address, sources):
            own = statements.table.spelled(of_atom(symbol))
            place = f"LC_{address.space.upper()}, {statements.computed(address.offset)}"
            statements.lines.append(f"LC_CHECKED(lc_read_count(run, {place}, &{own}));")
            text = f"{symbol} is %lld, and must be from {symbol.low} to {symbol.high}"
            is_within = f"{symbol.low} <= {own} && {own} <= {symbol.high}"
            statements.refuse_unless(is_within, sources, text, [own])
        case Check():
            statements.check(command)
        case Branch(condition, then, otherwise, defined):
            statements.lines += [f"{early.table.spelled(of_atom(x))} = {x.low};" for x in defined]
            head = f"if ({statements.computed(condition)})"
            statements.lines += _block(head, _script(then, program, early))
            statements.lines += _block("else", _script(otherwise, program, early))
        case Repeat():
            return _repeat(command, program, early)
    return statements.lines


def _repeat(repeat: Repeat, program: Program, early: _Statements) -> list[str]:
    loop, before, after = repeat.loop, early.later(), early.later()
    index, count = early.table.spelled(of_atom(loop.index)), before.computed(loop.count)
    if loop.trips:
        trips = early.table.spelled(of_atom(loop.trips))
        before.lines.append(f"{trips} = 0;")
        proceed = after.computed(loop.proceed)
        after.lines += [f"{trips}++;", f"if (!{proceed}) break;"]
    trip = [*_script(repeat.body, program, early), *after.lines]
    return [*before.lines, *_block(f"for ({index} = 0; {index} < {count}; {index}++)", trip)]


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _sizes_of(program: Program, steps: range) -> Iterator[int]:
    every = itertools.chain.from_iterable(program.steps[at].sizes for at in steps)
    return iter(dict.fromkeys(every))


def _function(name: str, lines: list[str]) -> str:
    body = "".join(f"  {line}\n" for line in ["int64_t *v = run->values;", *lines])
    return f"static model_status {name}(lc_run *run) {{\n{body}  return MODEL_OK;\n}}\n"
