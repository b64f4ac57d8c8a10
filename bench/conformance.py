"""ONNX's own node cases: `python -m bench.conformance` runs all, and writes docs/operators.md."""

import multiprocessing
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from layoutc import LayoutcError, backend
from layoutc.frontends.onnx.control.layer import CONTROL_FLOW
from layoutc.frontends.onnx.layer import CONVERTERS
from layoutc.frontends.onnx.refusals import is_supported
from layoutc.frontends.onnx.small_types import small_type_of
from layoutc.ir.formula import widened

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
TABLE_HEADING = "## ONNX's node cases"

Outcome = Literal["passed", "refused", "unreachable", "random", "wrong"]
Runner = Callable[[onnx.ModelProto, list[Any]], Sequence[Any]]


@cache
def cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def outcome(case: TestCase, run: Runner = backend.run_model) -> Outcome:
    """A case is unreachable if ONNX's reference evaluator misses it too, with the same answer.

    That may be in float64, where the expected values are float32's rounding errors.
    """
    assert case.model and case.data_sets
    inputs, expected = ([_array(x) for x in side] for side in case.data_sets[0])
    try:
        actual = run(case.model, inputs)
    except LayoutcError:
        return "refused"
    if _agree(case, actual, expected):
        return "passed"
    feeds = {x.name: value for x, value in zip(case.model.graph.input, inputs, strict=True)}
    if _expects_numpy_s_draws(case.model, feeds):
        pairs = zip(actual, expected, strict=True)
        is_alike = all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs)
        return "random" if is_alike else "wrong"
    references = _references(case.model, feeds)
    return "unreachable" if any(_agree(case, actual, x) for x in references) else "wrong"


def _expects_numpy_s_draws(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> bool:
    """The specification names no generator. Dropout draws if its ratio and its mode are set."""
    return any(
        node.op_type.startswith(("Bernoulli", "Multinomial", "Random"))
        or (node.op_type == "Dropout" and node.input[2:] and all(map(feeds.get, node.input[1:])))
        for node in model.graph.node
    )


def _references(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Iterator[list[Any]]:
    evaluator = ReferenceEvaluator(model)
    plain: list[Any] = list(evaluator.run(None, dict(feeds)))
    yield plain
    if all(isinstance(x, np.ndarray) for x in (*feeds.values(), *plain)):
        exact: Any = evaluator.run(None, {name: widened(x) for name, x in feeds.items()})
        yield [x.astype(like.dtype) for x, like in zip(exact, plain, strict=True)]


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _agree(case: TestCase, actual: Any, expected: Any) -> bool:
    """Of outputs, sequences, tensors or empty optionals."""
    if isinstance(expected, list):
        is_alike = isinstance(actual, list | tuple) and len(actual) == len(expected)
        return is_alike and all(_agree(case, *pair) for pair in zip(actual, expected, strict=True))
    if actual is None or expected is None:
        return actual is expected
    expected = np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if small_type_of(actual.dtype):
        # ONNX's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if actual.dtype.name == "bfloat16" else case.rtol
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        return np.allclose(actual, expected, rtol, case.atol, equal_nan=True)
    if actual.dtype.kind == "f":
        return np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)
    return np.array_equal(actual, expected)


def supported_ops() -> list[str]:
    newest = onnx.defs.onnx_opset_version()
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return sorted(name for name in names if is_supported(onnx.NodeProto(op_type=name), newest))


def _table(outcomes: dict[str, Outcome]) -> str:
    by_op: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for case in cases():
        if case.model and len(case.model.graph.node) == 1 and "expanded" not in case.name:
            by_op[case.model.graph.node[0].op_type][outcomes[case.name]] += 1
    totals = Counter(outcomes.values())
    lines = [
        TABLE_HEADING,
        "",
        f"Of the {len(outcomes):,} cases in onnx {onnx.__version__}, on compiled libraries, "
        f"{totals['passed']:,} pass and {totals['refused']:,} are refused.",
        f"In {totals['unreachable']}, layoutc agrees with `onnx.reference`, run in the case's "
        "type or in float64, and both miss the expected values.",
        f"{totals['random']} expect the very numbers that NumPy draws, and get others. "
        f"{totals['wrong']} are wrong.",
        "The table counts the cases that hold one node. `python -m bench.conformance` writes it.",
        "",
        "| Op | Read as | Passed | Refused |",
        "| --- | --- | --- | --- |",
    ]
    for op in supported_ops():
        how = "native" if op in (*CONVERTERS, *CONTROL_FLOW) else "function"
        lines.append(f"| {op} | {how} | {by_op[op]['passed']} | {by_op[op]['refused']} |")
    return "\n".join(lines) + "\n"


def _outcome_at(index: int) -> tuple[str, Outcome]:
    case = cases()[index]
    try:
        result = outcome(case)
    except Exception as error:  # a crash is a wrong answer, and the rest still run
        print(case.name, repr(error)[-300:], flush=True)
        result = "wrong"
    if result in ("wrong", "unreachable"):
        print(case.name, result, flush=True)
    return case.name, result


def main() -> None:
    indices = range(len(cases()))
    with multiprocessing.Pool() as pool:
        outcomes = dict(pool.imap_unordered(_outcome_at, indices, chunksize=8))
    PAGE.write_text(PAGE.read_text().partition(TABLE_HEADING)[0] + _table(outcomes))
    print(dict(Counter(outcomes.values())))
    sys.exit("wrong" in outcomes.values())


if __name__ == "__main__":
    main()
