"""The C that picks, as a library loads, which of its variants the exported functions lead to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layoutc.codegen.emit.emitter import Emitter
from layoutc.codegen.plan.bundle import Bundle
from layoutc.runtime.abi import VARIANT


@dataclass(frozen=True)
class Variant:
    """The model as it is planned for one kind of CPU, with kernels and weights of its own."""

    bundle: Bundle
    emitter: Emitter[Any]


def variant_prefix(number: int) -> str:
    return f"lc_variant{number}"


def dispatch_source(name: str, functions: Sequence[str], conditions: Sequence[str]) -> str:
    """The first variant whose condition holds is taken, or else the last, which then refuses.

    Each function is a GNU indirect one, so the dynamic linker binds it and a call pays nothing.
    """
    prefixes = list(map(variant_prefix, range(len(conditions))))
    tests = "".join(f"  if ({x}) return {number};\n" for number, x in enumerate(conditions[:-1]))

    def indirect(function: str) -> str:
        own = [f"{prefix}_{function}" for prefix in prefixes]
        cases = "".join(f"chosen() == {at} ? {symbol} : " for at, symbol in enumerate(own[:-1]))
        return f"""\
__attribute__((visibility("hidden"))) lc_function {", ".join(own)};
static lc_function *resolve_{function}(void) {{ return {cases}{own[-1]}; }}
lc_function {name}_{function} __attribute__((ifunc("resolve_{function}")));
"""

    definitions = "\n".join(map(indirect, functions))
    return f"""\
typedef void lc_function(void);

static int chosen(void) {{
  __builtin_cpu_init(); /* a resolver runs before any constructor */
{tests}  return {len(conditions) - 1};
}}

int {name}_{VARIANT}(void) {{ return chosen(); }}

{definitions}"""
