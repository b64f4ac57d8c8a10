"""The example's language model beside PyTorch's: `python -m bench.language_model [PART]...`.

The parts are speed, scaling and perplexity. The last two read the King James Bible, from the
`bible` command of Debian's package bible-kjv.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.lenet import MPIEXEC
from bench.training import race
from examples import language_model as example
from examples.language_model import SIZES, Sizes

EPOCHS = 2
_HELD_OUT = 20  # one in so many runs of a hundred verses


def _zipf_batches(sizes: Sizes) -> Callable[[], tuple[Any, Any]]:
    random = np.random.default_rng(0)

    def batch() -> tuple[Any, Any]:
        words = ((sizes.words + 1) ** random.random((sizes.batch, sizes.steps + 1))).astype(int) - 1
        return words[:, :-1], words[:, 1:]

    return batch


def _ours(sizes: Sizes, threads: int) -> Callable[[], float]:
    import layoutc

    with tempfile.TemporaryDirectory() as folder:
        example.write_model(path := Path(folder, "model.onnx"), sizes)
        trainer = layoutc.Trainer(path, threads=threads, **example.trainer_options(sizes))
    batch = _zipf_batches(sizes)
    return lambda: trainer.step(*batch())


def _peer(sizes: Sizes, threads: int) -> Any:
    import torch

    from bench.torch_language_model import TorchLanguageModel

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    random, shapes = np.random.default_rng(0), example.weight_shapes(sizes)
    return TorchLanguageModel(
        sizes, {k: example.first_weights(k, x, random) for k, x in shapes.items()}
    )


def _theirs(sizes: Sizes, threads: int) -> Callable[[], float]:
    peer, batch = _peer(sizes, threads), _zipf_batches(sizes)
    return lambda: float(peer.step(*batch()))


def speed() -> tuple[list[str], list[list[str]]]:
    rows = []
    for name in ("small", "medium"):
        sizes = SIZES[name]
        for threads in (1, 2):
            larger = replace(sizes, words=10 * sizes.words)
            engines = [partial(_ours, sizes), partial(_theirs, sizes), partial(_ours, larger)]
            ours, theirs, large = race([partial(engine, threads) for engine in engines])
            words = sizes.batch * sizes.steps
            rows.append(
                [
                    name,
                    str(threads),
                    *(f"{words / x.seconds:,.0f}" for x in (ours, theirs)),
                    f"**{theirs.seconds / ours.seconds:.2f}×**",
                    *(f"{x.megabytes:,.0f}" for x in (ours, theirs)),
                    f"{large.seconds / ours.seconds:.2f}×",
                ]
            )
            print(*rows[-1], flush=True)
    titles = ["Size", "Threads", "Words/s", "PyTorch's", "Ratio", "Peak, MB", "PyTorch's"]
    return [*titles, "A step with ten times the words"], rows


def write_bible(folder: Path) -> tuple[Path, Path]:
    """To train on and to test on: a verse on each line, in lower case, with punctuation apart."""
    if not shutil.which("bible"):
        sys.exit("This needs the King James Bible. Run `apt-get install bible-kjv`.")
    verses = subprocess.check_output(["bible", "-f", "Gen1:1-Rev22:21"], text=True).splitlines()
    lines = [" ".join(re.findall(r"[a-z']+|\S", x.partition(" ")[2].lower())) for x in verses]
    paths = folder / "train.txt", folder / "test.txt"
    for is_test, path in enumerate(paths):
        own = (line for at, line in enumerate(lines) if (at // 100 % _HELD_OUT == 0) == is_test)
        path.write_text("\n".join(own))
    return paths


def _example(texts: tuple[Path, Path], ranks: int, *options: str) -> tuple[float, float]:
    """Its last epoch's words a second and perplexity, with a thread for each of several ranks."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, example.__file__, *texts, *options]
    said = subprocess.check_output(list(map(str, command)), text=True)
    *_, (words, perplexity) = re.findall(r"(\d+) words a second, perplexity (\S+)", said)
    return float(words), float(perplexity)


def scaling() -> tuple[list[str], list[list[str]]]:
    """Each worker has a core. Each rank has a whole batch, as each GPU of the benchmark has."""
    from layoutc.data.scaling import Scaling

    with tempfile.TemporaryDirectory() as folder:
        texts = train, _ = write_bible(Path(folder))
        train.write_text("\n".join(train.read_text().splitlines()[:10_000]))
        alone, _ = _example(texts, 1, "--threads=1")
        rates = {"2 threads": _example(texts, 1, "--threads=2")[0]}
        for sync in ("allreduce", "bmuf"):
            rates[f"2 ranks, {sync}"], _ = _example(texts, 2, "--threads=1", f"--sync={sync}")
    rows = [["1 thread", f"{alone:,.0f}", "", "", ""]]
    for name, rate in rates.items():
        own = Scaling({1: alone, 2: rate})
        figures = (
            f"{own.speed_up(2):.2f}×",
            f"{own.efficiency(2):.0%}",
            f"{own.parallel_fraction:.3f}",
        )
        rows.append([name, f"{rate:,.0f}", *figures])
    return ["Workers", "Words/s", "Speed-up", "Efficiency", "Amdahl's fraction"], rows


def _perplexity_in_pytorch(texts: tuple[Path, Path]) -> float:
    import layoutc

    sizes = SIZES["small"]
    text = layoutc.Text(texts[0], steps=sizes.steps, vocabulary=sizes.words)
    peer = _peer(sizes, threads=2)
    for _ in range(EPOCHS):
        peer.reset_state()
        for x, y in layoutc.batches(text, sizes.batch):
            peer.step(x, y)
    held_out = layoutc.Text(texts[1], steps=sizes.steps, vocabulary=text.vocabulary)
    return float(peer.perplexity(layoutc.batches(held_out, sizes.batch)))


def perplexity() -> tuple[list[str], list[list[str]]]:
    """Ranks share the batch of one process."""
    epochs, half = f"--epochs={EPOCHS}", f"--batch={SIZES['small'].batch // 2}"
    with tempfile.TemporaryDirectory() as folder:
        texts = write_bible(Path(folder))
        reached = {"PyTorch": _perplexity_in_pytorch(texts), "Alone": _example(texts, 1, epochs)[1]}
        for sync in ("allreduce", "bmuf"):
            _, reached[f"2 ranks, {sync}"] = _example(texts, 2, epochs, half, f"--sync={sync}")
    rows = [[k, f"{x:.1f}", f"{x / reached['PyTorch'] - 1:+.1%}"] for k, x in reached.items()]
    return ["Trained by", "Perplexity", "From PyTorch's"], rows


PARTS = {"speed": speed, "scaling": scaling, "perplexity": perplexity}


def main(names: list[str]) -> None:
    from bench import report

    for name in names or PARTS:
        print(table := report.table(*PARTS[name]()), flush=True)
        report.replace_section(f"language model {name}", table)


if __name__ == "__main__":
    main(sys.argv[1:])
