"""Gradients against differences of the reference, and against PyTorch."""

import random

import numpy as np
import onnx
import pytest

import layoutc
from bench.resnet18 import resnet18
from bench.writer import OnnxWriter
from layoutc.building.losses import total
from layoutc.building.network import Network
from layoutc.building.trainable import WEIGHTS
from layoutc.codegen import target_named
from layoutc.frontends.onnx.activations import ACTIVATIONS
from layoutc.gradients import Backward
from layoutc.ir import interpret
from layoutc.ops import FilterGradient, PoolWithPlaces, Sums
from layoutc.train.objective import Objective
from layoutc.train.onnx_nets import Feeding, nets_of
from layoutc.train.storage import slot_of
from tests.networks.small import filters
from tests.support import assert_matches, compiled, normal
from tests.trust.random_graphs import RandomGraph
from tests.trust.test_random_plans import seeds, under_a_random_plan


def opened(model):
    """The graph with its weights as inputs, and the values of all its inputs."""
    model, values = onnx.ModelProto.FromString(model.SerializeToString()), {}
    settings = {
        x for node in model.graph.node if node.op_type in ("Pad", "Resize") for x in node.input[1:]
    }
    for tensor in list(model.graph.initializer):
        if tensor.data_type == tensor.FLOAT and tensor.name not in settings:
            values[tensor.name] = onnx.numpy_helper.to_array(tensor)
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims)
            )
            model.graph.initializer.remove(tensor)
    graph = layoutc.read(model)
    return graph, {"x": normal(*graph.inputs["x"].shape, seed=9), **values}


def with_gradients(graph):
    """Its outputs are a "loss" that weighs the graph's at random, and a gradient for each input."""
    net = Network()
    for node in graph.nodes:
        net.append(node)
    terms = [
        total(net, net.map(lambda y, w: y * w, y, net.constant(normal(*y.shape, seed=7))))
        for y in graph.outputs.values()
    ]
    backward = Backward(net.finish({"loss": net.map(lambda *x: sum(x, 0.0), *terms)}))
    gradients = dict(backward.gradients("loss", graph.inputs))
    return backward.net.finish(backward.graph.outputs | gradients).pruned()


def assert_matches_differences(model):
    graph, values = opened(model)
    graph, step = with_gradients(graph), 1e-7
    gradients = interpret(graph, values)
    for at, (name, value) in enumerate(values.items()):
        direction = normal(*value.shape, seed=20 + at).astype(np.float64)
        ahead, behind = (
            interpret(graph, values | {name: value + s * direction})["loss"] for s in (step, -step)
        )
        terms = gradients[name] * direction
        assert terms.sum() == pytest.approx(
            (ahead - behind) / (2 * step), abs=1e-5 * (1 + np.abs(terms).sum())
        ), name
    return graph, values, gradients


def assert_close_together(actual, expected):
    """Gradients that cancel to nothing keep the rounding of their terms, so all share one scale."""
    names = [name for name in expected if name != "loss"]
    assert_matches(
        *({"all": np.concatenate([x[name].ravel() for name in names])} for x in (actual, expected))
    )


def one_layer(op, shape, *operands, **attributes):
    net = OnnxWriter(opset=20)
    return net.model({"y": net.node(op, net.input("x", shape), *operands, **attributes)[0]})


IMAGES = [2, 6, 9, 8]
LAYERS = [
    (
        "Conv",
        IMAGES,
        [filters(4, 3, 3, 2), normal(4)],
        {"group": 2, "strides": [2, 3], "pads": [1, 0, 2, 1]},
    ),
    (
        "Conv",
        IMAGES,
        [filters(5, 6, 3, 3)],
        {"strides": [2, 3], "dilations": [2, 2], "pads": [3] * 4},
    ),
    ("Conv", IMAGES, [filters(5, 6, 1, 1)], {"strides": [2, 4], "pads": [1, 2, 0, 3]}),
    ("Conv", IMAGES, [filters(6, 1, 3, 3)], {"group": 6}),
    ("Conv", [2, 3, 17], [filters(4, 3, 5)], {"strides": [3]}),
    ("Conv", [1, 2, 5, 6, 4], [filters(3, 2, 2, 3, 1)], {"strides": [2, 1, 2]}),
    ("ConvTranspose", IMAGES, [filters(6, 2, 4, 3), normal(4)], {"strides": [2, 3], "group": 2}),
    ("Gemm", [3, 40], [filters(7, 40), normal(7)], {"transB": 1}),
    ("MatMul", [2, 9, 3], [filters(3, 2)], {}),
    ("MaxPool", IMAGES, [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", IMAGES, [], {"kernel_shape": [2, 2], "strides": [3, 1], "dilations": [1, 3]}),
    ("AveragePool", IMAGES, [], {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1] * 4}),
    ("GlobalMaxPool", [1, 3, 17, 16], [], {}),
    ("GlobalAveragePool", IMAGES, [], {}),
    ("LRN", IMAGES, [], {"size": 4, "alpha": 0.5}),
    ("InstanceNormalization", IMAGES, [normal(6), normal(6, seed=1)], {}),
    ("PRelu", IMAGES, [normal(6, 1, 1)], {}),
    ("LogSoftmax", [3, 5], [], {}),
    ("Expand", [3, 1], [np.int64([2, 3, 4])], {}),
    ("Tile", [3, 2], [np.int64([2, 3])], {}),
]


@pytest.mark.parametrize(
    ("op", "shape", "operands", "attributes"), LAYERS, ids=[x[0] for x in LAYERS]
)
def test_a_layer(target, op, shape, operands, attributes):
    graph, values, expected = assert_matches_differences(
        one_layer(op, shape, *operands, **attributes)
    )
    assert_close_together(compiled(graph, target).model.run(values), expected)


@pytest.mark.parametrize("name", sorted(ACTIVATIONS.keys() - {"Swish"}))
def test_an_activation(name):
    assert_matches_differences(one_layer(name, [40]))


def test_saturated_activations_give_no_nan():
    x = np.float32([-200, 0, 200])
    for name, slopes in (("Sigmoid", [0, 0.25, 0]), ("Softplus", [0, 0.5, 1]), ("Elu", [0, 1, 1])):
        graph = with_gradients(layoutc.read(one_layer(name, [3])))
        assert_matches(
            {"x": compiled(graph).model.run({"x": x})["x"]}, {"x": normal(3, seed=7) * slopes}
        )


def test_the_first_of_equal_maxima_takes_the_gradient(target):
    graph = with_gradients(layoutc.read(one_layer("MaxPool", [1, 16, 2, 2], kernel_shape=[2, 2])))
    x = np.broadcast_to(np.float32([[0, 1], [1, 1]]), (1, 16, 2, 2))
    expected = normal(1, 16, 1, 1, seed=7) * [[0, 1], [0, 0]]
    np.testing.assert_array_equal(compiled(graph, target).model.run({"x": x})["x"], expected)


def test_an_op_without_a_gradient_is_named():
    with pytest.raises(layoutc.LayoutcError, match=r"'cumsum0'.*accumulate has no gradient"):
        with_gradients(layoutc.read(one_layer("CumSum", [4], np.int64(0))))
    with pytest.raises(layoutc.LayoutcError, match=r"'asinh0'.*asinh has no gradient"):
        with_gradients(layoutc.read(one_layer("Asinh", [4])))


def test_a_block_fuses_its_gradients_and_uses_winograd():
    net = OnnxWriter()
    x = net.Relu(net.Conv(net.input("x", [8, 32, 24, 24]), filters(32, 32, 3, 3), pads=[1] * 4))
    x = net.Conv(x, filters(32, 32, 3, 3, seed=1), pads=[1] * 4)
    vectors = (normal(32, seed=seed) for seed in range(4))
    x = net.node("BatchNormalization", x, *vectors, results=3, training_mode=1)[0]
    graph, values = opened(
        net.model({"y": net.MaxPool(net.Relu(x), kernel_shape=[2, 2], strides=[2, 2])})
    )
    result = compiled(graph := with_gradients(graph))
    assert_close_together(result.model.run(values), interpret(graph, values))
    large = [
        x for x in result.nodes if (8, 32, 24, 24) in [t.shape for t in (*x.input_types, *x.types)]
    ]
    ops = [node.op for node in large if node.op.mnemonic != "dimshuffle"]
    assert [op.mnemonic for op in ops].count("elementwise") == 2, "batchnorm, forward and backward"
    assert [
        sum(isinstance(op, kind) for op in ops) for kind in (Sums, PoolWithPlaces, FilterGradient)
    ] == [1, 1, 2]
    assert all("winograd" in x.algorithm.name for x in large if hasattr(x.op, "epilogue"))


def check_random_graph(seed, target, path):
    graph, values, expected = assert_matches_differences(RandomGraph(seed).model())
    actual = under_a_random_plan(graph, target, random.Random(seed), path).run(values)
    assert_close_together(actual, expected)


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_a_random_graph_on_the_cpu(seed, tmp_path):
    check_random_graph(seed, target_named("cpu"), tmp_path / "model.so")


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_a_random_graph_on_cuda(seed, cuda, tmp_path):
    check_random_graph(1000 + seed, cuda(), tmp_path / "model.so")


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(200))
def test_a_random_graph_against_pytorch(seed):
    import torch

    from bench.torch_model import TorchModel

    model = RandomGraph(seed).model()
    graph, values = opened(model)
    peer, x = TorchModel(model, torch.float64), torch.tensor(values["x"], dtype=torch.float64)
    peer.is_training, leaves = False, peer.tensors | {"x": x}
    statistics = {
        name
        for node in model.graph.node
        if node.op_type == "BatchNormalization"
        for name in node.input[3:]
    }
    wanted = {name: leaves[name].requires_grad_() for name in values if name not in statistics}
    sum((y * torch.tensor(normal(*y.shape, seed=7))).sum() for y in peer(x)).backward()
    expected = {
        k: np.zeros(x.shape) if x.grad is None else x.grad.numpy() for k, x in wanted.items()
    }
    assert_close_together(compiled(with_gradients(graph)).model.run(values), expected)


BATCH = {"data/image": normal(4, 3, 224, 224), "labels": np.arange(4)}


def step_in_pytorch(model, learned):
    """The loss, the gradients and the tensors after the step, in float64."""
    import torch

    from bench.torch_model import TorchModel

    peer, (x, y) = TorchModel(model, torch.float64), map(torch.tensor, BATCH.values())
    tensors = {WEIGHTS + name: tensor for name, tensor in peer.tensors.items()}
    leaves = {name: tensors[name].requires_grad_() for name in learned}
    (loss := torch.nn.functional.cross_entropy(*peer(x.double()), y)).backward()
    return loss.item(), {name: x.grad.numpy() for name, x in leaves.items()}, tensors


@pytest.mark.sweep
def test_resnet18_against_pytorch():
    """In float64: rounding flips ReLUs, and moves even PyTorch's float32 gradients by 13%."""
    nets, _ = nets_of(model := resnet18(None), Feeding(4), Objective())
    learned = {k: nets.training.inputs[k] for k, own in nets.parameters.items() if own.rate}
    backward = Backward(nets.training)
    graph = backward.net.finish(dict(backward.gradients("loss", learned))).pruned()
    actual = interpret(graph, BATCH | {k: own.initial for k, own in nets.parameters.items()})
    assert_matches(actual, step_in_pytorch(model, actual)[1], tolerance=1e-7)


@pytest.mark.sweep
def test_a_compiled_step_of_resnet18_without_kinks_against_pytorch():
    for node in (model := resnet18(None)).graph.node:
        node.op_type = {"Relu": "Elu", "MaxPool": "AveragePool"}.get(node.op_type, node.op_type)
    trainer = layoutc.Trainer(model, batch=4, base_lr=1, momentum=0.5)
    loss, engine = trainer.step(*BATCH.values()), trainer._engine
    expected, gradients, tensors = step_in_pytorch(model, engine.learned)
    assert loss == pytest.approx(expected, 1e-5)
    assert_matches({k: engine.read(slot_of("momentum", k)) for k in gradients}, gradients)
    statistics = {name: tensors[name].numpy() for name in engine.statistics}
    assert_matches({name: engine.read(name) for name in statistics}, statistics)


def test_a_summed_gradient_keeps_the_nan_of_infinity_times_zero(target):
    net = Network()
    x, scale = net.input("x", (2, 8)), net.input("scale", (1, 1))
    y = net.map(lambda x, scale: (x - x) * scale + x * 0.0 * scale, x, scale)
    graph = with_gradients(net.finish({"y": y}))
    inputs = {"x": np.full((2, 8), np.inf, np.float32), "scale": np.ones((1, 1), np.float32)}
    assert np.isnan(compiled(graph, target).model.run(inputs)["scale"]).all()
