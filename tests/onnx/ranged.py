"""Holding one reading of a model to a reference at each of several sizes."""

import numpy as np

import layoutc
from bench.peers import OnnxRuntime
from bench.tolerance import TOLERANCE
from bench.writer import OnnxWriter
from tests.kernels.harness import assert_close


def model_of(build, feeds, opset=19):
    """`build` gets a writer and the inputs' names. Where feeds differ in size, it is a range."""
    net, shapes = OnnxWriter(opset), {}
    for name, array in feeds[0].items():
        seen = zip(*(feed[name].shape for feed in feeds), strict=True)
        dimensions = [x[0] if len(set(x)) == 1 else x for x in seen]
        labels = {x: "n_" + "_".join(map(str, x)) for x in dimensions if isinstance(x, tuple)}
        shapes |= {label: (min(x), max(x)) for x, label in labels.items()}
        net.input(name, [labels.get(x, x) for x in dimensions], array.dtype)
    results = build(net, *feeds[0])
    results = [results] if isinstance(results, str) else results
    return net.model({f"y{at}": x for at, x in enumerate(results)}), shapes


def check(load, build, *feeds, reference=None, opset=19):
    """Against onnxruntime, or a function of the inputs."""
    model, shapes = model_of(build, feeds, opset)
    run = load(layoutc.read(model, shapes=shapes))
    for feed in feeds:
        expected = [reference(**feed)] if reference else OnnxRuntime(model).run(feed).values()
        for actual, wanted in zip(run(feed).values(), expected, strict=True):
            assert_close(actual, np.asarray(wanted), TOLERANCE, [x.shape for x in feed.values()])
