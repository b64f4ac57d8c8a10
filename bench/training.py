"""A training step beside PyTorch's: `python -m bench.training [NETWORK]...`.

Each engine has a process of its own, so that its peak memory is its own, and they take turns.
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

BATCH, ROUNDS = 32, 7
ENGINES = "layoutc", "PyTorch", "PyTorch, channels last"
_RATE, _MOMENTUM, _DECAY = 1e-4, 0.9, 5e-4
_PAUSE = 0.1  # until the last engine's threads stop spinning

Engine = Callable[[], Callable[[], float]]  # makes a step, which gives its loss


class Figures(NamedTuple):
    """An engine's median step, and the peak of its process."""

    seconds: float
    megabytes: float


def _ours(path: Path, threads: int, x: Any, y: Any) -> Callable[[], float]:
    import layoutc

    trainer = layoutc.Trainer(
        path, batch=BATCH, threads=threads, base_lr=_RATE, momentum=_MOMENTUM, weight_decay=_DECAY
    )
    return lambda: trainer.step(x, y)


def _theirs(path: Path, threads: int, x: Any, y: Any, channels_last: bool) -> Callable[[], float]:
    import torch

    from bench.torch_model import TorchModel

    torch.set_num_threads(threads)
    order = torch.channels_last if channels_last else torch.contiguous_format
    source = onnx.load(path)
    model, learned = TorchModel(source, in_place=True), []
    gathered = {name for node in source.graph.node for name in node.input[3:]}
    for name, tensor in model.tensors.items():
        if name not in gathered:
            own = tensor.contiguous(memory_format=order) if tensor.dim() == 4 else tensor
            learned.append(own.requires_grad_())
            model.tensors[name] = own
    solver = torch.optim.SGD(learned, _RATE, _MOMENTUM, weight_decay=_DECAY, fused=True)
    images, labels = torch.from_numpy(x).contiguous(memory_format=order), torch.from_numpy(y)

    def step() -> float:
        solver.zero_grad()
        (loss := torch.nn.functional.cross_entropy(*model(images), labels)).backward()
        solver.step()
        return float(loss.detach())

    return step


def _engine(name: str, path: Path, side: int, threads: int) -> Callable[[], float]:
    random = np.random.default_rng(0)
    images = random.standard_normal((BATCH, 3, side, side), np.float32)
    batch = images, random.integers(1000, size=BATCH)
    if name == "layoutc":
        return _ours(path, threads, *batch)
    return _theirs(path, threads, *batch, "last" in name)


def _serve(engine: Engine, pipe: Connection) -> None:
    """Answers each request with a step's seconds, its loss, and the process's peak in MB."""
    step = engine()
    while pipe.recv():
        started, loss = time.perf_counter(), step()
        seconds = time.perf_counter() - started
        (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
        pipe.send((seconds, loss, int(kilobytes) / 1e3))


def race(engines: Sequence[Engine]) -> list[Figures]:
    spawning = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pipes = []
        for engine in engines:
            ours, theirs = spawning.Pipe()
            process = spawning.Process(target=_serve, args=(engine, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            pipes.append(ours)

        def turn(pipe: Connection) -> Any:
            time.sleep(_PAUSE)
            pipe.send(True)
            return pipe.recv()

        first, *rounds = ([turn(pipe) for pipe in pipes] for _ in range(1 + ROUNDS))
    print(
        "  first and last losses:",
        [(round(a[1], 4), round(b[1], 4)) for a, b in zip(first, rounds[-1], strict=True)],
    )
    turns = zip(*rounds, strict=True)
    return [Figures(statistics.median(x[0] for x in own), own[-1][2]) for own in turns]


def main(names: list[str]) -> None:
    from bench import report
    from bench.trained_networks import NETWORKS

    rows = []
    for name in names or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model := NETWORKS[name](), path := Path(folder, "model.onnx"))
            side = model.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
            for threads in (1, 2):
                engines = [partial(_engine, engine, path, side, threads) for engine in ENGINES]
                seconds, megabytes = zip(*race(engines), strict=True)
                ratio, times = min(seconds[1:]) / seconds[0], (f"{x:.2f}" for x in seconds)
                rows.append(
                    [
                        name,
                        str(threads),
                        *times,
                        f"**{ratio:.2f}×**",
                        f"{megabytes[0]:,.0f}",
                        f"{min(megabytes[1:]):,.0f}",
                    ]
                )
                print(*rows[-1], flush=True)
    if not names:
        titles = "Network", "Threads", *ENGINES, "Ratio", "Peak, MB", "PyTorch's lower peak, MB"
        report.replace_section("training", report.table(titles, rows))


if __name__ == "__main__":
    main(sys.argv[1:])
