"""The LSTM of "Exploring the Limits of Language Modeling" (Jozefowicz et al., 2016).

    python examples/language_model.py train.txt test.txt
    mpiexec -n 2 python examples/language_model.py train.txt test.txt --sync bmuf
    python examples/language_model.py --size real --target cuda --explain --sync allreduce --ranks 8

The texts have a sentence on each line, and spaces between its words.
"""

import argparse
import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import layoutc


@dataclass(frozen=True)
class Sizes:
    """`width` is that of the embedding and of the projections. `batch` is each rank's."""

    words: int
    width: int
    state: int
    samples: int
    batch: int
    layers: int = 2
    steps: int = 20
    dropout: float = 0.1


SIZES = {
    "small": Sizes(words=10_000, width=128, state=512, samples=512, batch=64),
    "medium": Sizes(words=79_347, width=256, state=2048, samples=1024, batch=128),
    "real": Sizes(words=793_471, width=1024, state=8192, samples=8192, batch=448),
}
SOLVER = {"type": "AdaGrad", "base_lr": 0.03, "delta": 2e-3, "clip_gradients": 0.5}


def weight_shapes(sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """The gates are in PyTorch's order: input, forget, cell and output."""
    shapes: dict[str, tuple[int, ...]] = {"embedding": (sizes.words, sizes.width)}
    for layer in range(sizes.layers):
        shapes[f"of_input{layer}"] = shapes[f"of_hidden{layer}"] = 4 * sizes.state, sizes.width
        shapes[f"gate_bias{layer}"] = (4 * sizes.state,)
        shapes[f"projection{layer}"] = sizes.width, sizes.state
    return shapes | {"softmax": (sizes.words, sizes.width), "softmax_bias": (sizes.words,)}


def first_weights(name: str, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    if name == "softmax_bias":  # Zipf's law, or the cells would saturate to give the frequencies
        return np.float32(np.log(np.log1p(1 / np.arange(1, shape[0] + 1))))
    if len(shape) == 1:
        return np.zeros(shape, np.float32)
    matrix = random.random(shape, np.float32)
    matrix -= 0.5
    matrix *= 2 * math.sqrt(3 if name == "embedding" else 3 / shape[1])  # for a variance of 1
    return matrix


class Nodes(list[onnx.NodeProto]):
    """The nodes of a graph, as they are added."""

    def add(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        self.append(helper.make_node(op, inputs, [name or f"{op}{len(self)}"], **attributes))
        return self[-1].output[0]

    def split(self, tensor: str, count: int, axis: int) -> list[str]:
        parts = [f"{tensor}.{at}" for at in range(count)]
        self.append(helper.make_node("Split", [tensor], parts, axis=axis, num_outputs=count))
        return parts

    def constant(self, value: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))


def lstm(nodes: Nodes, rows: str, layer: int, steps: int) -> str:
    """ONNX's LSTM has no projection, so it is unrolled. The rows go step by step."""
    add, hidden, memory, history = nodes.add, f"hidden{layer}", f"memory{layer}", []
    given = add("Gemm", rows, f"of_input{layer}", f"gate_bias{layer}", transB=1)
    for now in nodes.split(given, steps, axis=0):
        gates = add("Gemm", hidden, f"of_hidden{layer}", now, transB=1)
        admit, forget, fresh, reveal = nodes.split(gates, 4, axis=1)
        kept = add("Mul", add("Sigmoid", forget), memory)
        memory = add("Add", kept, add("Mul", add("Sigmoid", admit), add("Tanh", fresh)))
        revealed = add("Mul", add("Sigmoid", reveal), add("Tanh", memory))
        history.append(hidden := add("Gemm", revealed, f"projection{layer}", transB=1))
    add("Identity", hidden, name=f"next_hidden{layer}")
    add("Identity", memory, name=f"next_memory{layer}")
    return add("Concat", *history, axis=0)


def state_widths(sizes: Sizes) -> dict[str, int]:
    kinds = {"hidden": sizes.width, "memory": sizes.state}
    return {f"{kind}{at}": width for at in range(sizes.layers) for kind, width in kinds.items()}


def write_model(path: Path, sizes: Sizes, *, with_weights: bool = True) -> None:
    """The weights go in a file beside it, since they may be too large for ONNX's own."""
    nodes = Nodes()
    ratio = nodes.constant(np.float32(sizes.dropout))
    words = nodes.add("Reshape", nodes.add("Transpose", "words"), nodes.constant([-1]))
    rows = nodes.add("Dropout", nodes.add("Gather", "embedding", words), ratio)
    for layer in range(sizes.layers):
        rows = nodes.add("Dropout", lstm(nodes, rows, layer, sizes.steps), ratio)
    scores = nodes.add("Gemm", rows, "softmax", "softmax_bias", transB=1)
    by_step = nodes.add("Reshape", scores, nodes.constant([sizes.steps, -1, sizes.words]))
    nodes.add("Transpose", by_step, perm=[1, 0, 2], name="scores")

    def tensor(name: str, *sample: int, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, ["batch", *sample])

    states = state_widths(sizes).items()
    graph = helper.make_graph(
        nodes,
        "language model",
        [tensor("words", sizes.steps, dtype=TensorProto.INT64), *(tensor(*x) for x in states)],
        [tensor("scores", sizes.steps, sizes.words), *(tensor(f"next_{x}", n) for x, n in states)],
    )
    random, offset = np.random.default_rng(0), 0
    with path.with_suffix(".data").open("wb") as file:
        for name, shape in weight_shapes(sizes).items():
            own = graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
            own.data_location, length = TensorProto.EXTERNAL, 4 * math.prod(shape)
            place = {"location": Path(file.name).name, "offset": offset, "length": length}
            for key, value in place.items():
                own.external_data.add(key=key, value=str(value))
            if with_weights:
                first_weights(name, shape, random).tofile(file)
            offset += length
        file.truncate(offset)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    path.write_bytes(model.SerializeToString())


def trainer_options(sizes: Sizes) -> dict[str, Any]:
    carry = {f"next_{name}": name for name in state_widths(sizes)}
    options = {"batch": sizes.batch, "class_axis": -1, "sampled_classes": sizes.samples}
    return {**options, "carry": carry, **SOLVER}


def train(
    trainer: layoutc.Trainer, text: layoutc.Text, test: Path, sizes: Sizes, epochs: int
) -> None:
    shard: dict[str, Any] = {"rank": trainer.rank, "ranks": trainer.ranks}
    batches = layoutc.batches(text, sizes.batch, **shard)
    held_out = layoutc.Text(test, steps=sizes.steps, vocabulary=text.vocabulary)
    words = len(batches) * sizes.batch * sizes.steps * trainer.ranks
    for epoch in range(1, epochs + 1):
        trainer.reset_state()
        started = time.perf_counter()
        for x, y in batches:
            trainer.step(x, y)
        speed = words / (time.perf_counter() - started)
        loss = trainer.evaluate(layoutc.batches(held_out, sizes.batch, **shard))["loss"]
        if trainer.rank == 0:
            print(
                f"Epoch {epoch}: {speed:.0f} words a second, perplexity {math.exp(loss):.2f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("texts", nargs="*", type=Path, help="to train on, and to test on")
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--batch", type=int, help="of each rank")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--sync", choices=["allreduce", "bmuf"])
    parser.add_argument("--block-size", type=int, help="rows between syncs, over all ranks")
    parser.add_argument("--save", type=Path, help="where the trained model goes")
    parser.add_argument("--explain", action="store_true", help="show the memory, and do not train")
    parser.add_argument("--ranks", type=int, default=1, help="to explain for")
    given = parser.parse_args()
    if len(given.texts) != 2 and not given.explain:
        parser.error("give a text to train on, and one to test on")

    sizes = replace(SIZES[given.size], batch=given.batch or SIZES[given.size].batch)
    names = "target", "precision", "threads", "sync", "block_size"
    options = trainer_options(sizes) | {name: getattr(given, name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        if given.explain:
            write_model(model, sizes, with_weights=False)
            print(layoutc.Trainer.explain(model, ranks=given.ranks, **options))
            return
        text = layoutc.Text(given.texts[0], steps=sizes.steps, vocabulary=sizes.words)
        write_model(model, sizes := replace(sizes, words=len(text.vocabulary)))
        trainer = layoutc.Trainer(model, **options)
    train(trainer, text, given.texts[1], sizes, given.epochs)
    if given.save:
        trainer.save(given.save)


if __name__ == "__main__":
    main()
