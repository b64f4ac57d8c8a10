"""Which cases there are, with the most important first, since time may run out."""

import argparse
import itertools
import multiprocessing
from collections.abc import Iterator, Sequence
from typing import Any

from bench.gpu import build
from bench.gpu.architectures import ARCHITECTURES
from bench.gpu.cases import HOPPER, Case, Kind, matching
from bench.gpu.families import FAMILIES, PRODUCTS
from bench.tolerance import TOLERANCES
from layoutc.codegen.cuda.gpu import gpu_named
from layoutc.errors import UsageError

_SMALL_CORPUS = "mnist_cntk", "lenet"


def add_options(parser: argparse.ArgumentParser, precisions: Sequence[str]) -> None:
    parser.add_argument("patterns", nargs="*", help="of cases, such as 'kernels-*' or '*resnet50*'")
    parser.add_argument("--networks", nargs="*", choices=ARCHITECTURES, default=list(ARCHITECTURES))
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=["fp16", "fp32"])
    parser.add_argument("--batches", nargs="+", type=int, help="by default 1 and 32")
    parser.add_argument("--standin", action="store_true", help="small sizes, for the stand-in")


def agenda(target: str, options: argparse.Namespace) -> list[Case]:
    """The options' precisions are those of the networks. Kernels are checked in all."""
    capabilities, is_small = gpu_named(target).capabilities, options.standin
    own = "cuda:" + ",".join(f"sm_{x}" for x in capabilities)
    turing = "cuda:" + ",".join(f"sm_{x}" for x in sorted({75, *capabilities}))
    batches = options.batches or ([2] if is_small else [1, 32])
    if min(batches) < 1:
        raise UsageError(f"a batch has at least one image, not {min(batches)}")

    def checks(target: str, *precisions: str, names: Any = PRODUCTS) -> Iterator[Case]:
        for precision, name in itertools.product(precisions, names):
            yield Case("kernels", name, precision, target, is_small=is_small)

    def networks(precisions: Sequence[str], *engines: tuple[Kind, str]) -> Iterator[Case]:
        for name, precision, batch in itertools.product(options.networks, precisions, batches):
            yield from (Case(x, name, precision, to, batch, is_small) for x, to in engines)

    cases = [
        *checks(own, "fp16"),
        *checks(own, "fp32", names=[*FAMILIES, build.DECODER]),
        *networks(options.precisions, ("layoutc", own), ("cuDNN", "")),
    ]
    on_tensor_cores = [x for x in TOLERANCES if x != "fp32"]
    if 90 in capabilities:
        cases += checks(HOPPER, *on_tensor_cores, names=["conv", "matmul"])
        cases += networks([x for x in options.precisions if x != "fp32"], ("layoutc", HOPPER))
    cases += (Case("corpus", name, "fp32", own) for name in _corpus(is_small))
    if capabilities[0] >= 80:
        cases += checks(own, "tf32", "bf16")
        cases += checks(turing, "fp16", "fp32")
    cases += networks(options.precisions, ("TensorRT", ""))
    return matching(cases, options.patterns)


def builders() -> Any:
    """Processes that are forked from one that has imported the compiler, which takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([build.__name__])
    return context


def _corpus(is_small: bool) -> Sequence[str]:
    if not (folder := build.corpus_folder()):
        return ["all"]  # to be skipped, with the reason
    return _SMALL_CORPUS if is_small else build.corpus_models(folder)
