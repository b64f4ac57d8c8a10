"""One rank of the tests in test_ranks.py: `python -m tests.train.on_ranks FOLDER OPTIONS`."""

import json
import sys
from pathlib import Path

import numpy as np

import layoutc
from bench.writer import OnnxWriter
from layoutc.train import entry_points
from tests import standin
from tests.support import normal

WORDS, BATCH, STEPS = 500, 4, 6


def model():
    """An embedding, and a state that is carried."""
    net = OnnxWriter()
    x = net.Gather(normal(WORDS, 8), net.input("x", ["n"], np.int64))
    state = net.Tanh(net.Add(x, net.MatMul(net.input("state", ["n", 8]), normal(8, 8, seed=1) / 3)))
    return net.model({"y": net.MatMul(state, normal(8, 3, seed=2)), "next": state})


def trainer_of(batch, **options):
    settings = {"type": "AdaGrad", "base_lr": 0.1, "delta": 0.01, "clip_gradients": 0.5} | options
    return layoutc.Trainer(model(), batch=batch, carry={"next": "state"}, threads=1, **settings)


def batches_for(trainer, size):
    words = np.arange(96) ** 2 % 37
    return layoutc.batches((words, words % 3), size, rank=trainer.rank, ranks=trainer.ranks)


def main(folder, options):
    if "target" in options:
        standin.driver().settings.devices = options.pop("gpus")
        entry_points.BUCKET_BYTES = 1
    trainer = trainer_of(BATCH // 2, **options)
    batches, stride = batches_for(trainer, BATCH // 2), 2 if options["sync"] == "bmuf" else 1
    trainer.fit(batches, 4 * stride, checkpoint=folder / "early")
    trainer.fit(batches, STEPS * stride, checkpoint=folder / "unbroken")
    trainer.resume(folder / "early")
    trainer.fit(batches, STEPS * stride, checkpoint=folder / "resumed")
    trainer.save(folder / "model.onnx")
    state = trainer._engine.library.state
    sent = sum(int(np.prod(state[name].shape)) for name in trainer._engine.gradients)
    results = {"sent": sent, **trainer.evaluate(batches)}
    (folder / f"rank{trainer.rank}.json").write_text(json.dumps(results))
    assert "target" not in options or not standin.driver().take_errors()


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
