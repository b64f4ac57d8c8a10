"""Real files, against the outputs of BVLC Caffe."""

import numpy as np
import pytest

import layoutc
from layoutc.ir import interpret
from tests.corpus import corpus_path
from tests.support import assert_matches, compiled, random_inputs

pytestmark = pytest.mark.filterwarnings("ignore:.*(not compiled in|cannot change the result)")

TRAINED = [
    "cifar10_full_v1",
    "cifar10_hdf5",
    "cifar10_quick_v1",
    "lenet",
    "mtcnn_det1",
    "mtcnn_det2",
    "mtcnn_det3",
    "retinaface_backbone",
    "simplenet_slim",
    "waifu2x_upconv7",
    "wechat_sr",
]

MNIST = {"shapes": {"data": (2, 1, 28, 28)}}
CIFAR = {"shapes": {"data": (2, 3, 32, 32)}}
IMAGENET = {"shapes": {"data": (1, 3, 227, 227)}}
SSD = {"outputs": ["mbox_loc", "mbox_conf_flatten"]}

# Each definition without weights, the options that it needs, and the shape of its last output.
DEFINITIONS = {
    "bvlc_alexnet/deploy": ({}, (10, 1000)),
    "bvlc_alexnet/train_val": (IMAGENET, (1, 1000)),
    "bvlc_caffenet/deploy": ({}, (10, 1000)),
    "bvlc_caffenet/train_val": (IMAGENET, (1, 1000)),
    "bvlc_caffenet_v1/deploy": ({}, (10, 1000)),
    "bvlc_caffenet_v1/train_val": (IMAGENET, (1, 1000)),
    "bvlc_cifar10/cifar10_full": ({}, (1, 10)),
    "bvlc_cifar10/cifar10_full_sigmoid_train_test": (CIFAR, (2, 10)),
    "bvlc_cifar10/cifar10_full_sigmoid_train_test_bn": (CIFAR, (2, 10)),
    "bvlc_cifar10/cifar10_full_train_test": (CIFAR, (2, 10)),
    "bvlc_cifar10/cifar10_quick": ({}, (1, 10)),
    "bvlc_cifar10/cifar10_quick_train_test": (CIFAR, (2, 10)),
    "bvlc_googlenet/deploy": ({}, (10, 1000)),
    "bvlc_googlenet/train_val": ({"shapes": {"data": (1, 3, 224, 224)}}, (1, 1000)),
    "bvlc_mnist/lenet": ({}, (64, 10)),
    "bvlc_mnist/lenet_consolidated_solver": (MNIST, (2, 10)),
    "bvlc_mnist/lenet_train_test": (MNIST, (2, 10)),
    "bvlc_mnist/mnist_autoencoder": (MNIST, (2, 784)),
    "bvlc_siamese/mnist_siamese": ({}, (10000, 2)),
    "bvlc_siamese/mnist_siamese_train_test": ({"shapes": {"pair_data": (2, 2, 28, 28)}}, (2, 2)),
    "bvlc_v0/imagenet": ({}, (10, 1000)),
    "bvlc_v0/lenet": ({}, (64, 10)),
    "bvlc_v0/lenet_test": (MNIST, (2, 10)),
    "bvlc_v0/lenet_train": (MNIST, (2, 10)),
    "cifar10_hdf5/train_test": (CIFAR, (2, 10)),
    "convnet_benchmarks/alexnet": ({}, (128, 1000)),
    "convnet_benchmarks/conv1": ({}, (128, 96, 118, 118)),
    "convnet_benchmarks/conv2": ({}, (128, 128, 56, 56)),
    "convnet_benchmarks/conv3": ({}, (128, 128, 24, 24)),
    "convnet_benchmarks/conv4": ({}, (128, 128, 10, 10)),
    "convnet_benchmarks/conv5": ({}, (128, 384, 11, 11)),
    "convnet_benchmarks/googlenet": ({}, (128, 1000)),
    "convnet_benchmarks/overfeat": ({}, (128, 1000)),
    "convnet_benchmarks/vgg_a": ({}, (64, 1000)),
    "mobilenet/mobilenet_deploy": ({}, (1, 1000, 1, 1)),
    "mobilenet/mobilenet_v2_deploy": ({}, (1, 1000, 1, 1)),
    "mobilenet_ssd/deploy": (SSD, (1, 1917 * 21)),
    "resnet50/deploy": ({}, (1, 1000)),
    "retinaface_backbone/original_ssd": (SSD, (1, 33600)),
    "simplenet_slim/train_test": (MNIST, (2, 10)),
    "solver_steps/net": ({"shapes": {"data": (2, 3, 12, 12)}}, (2, 5)),
    "squeezenet_v1_1/deploy": ({}, (10, 1000, 1, 1)),
    "squeezenet_v1_1/train_val": (IMAGENET, (1, 1000, 1, 1)),
}


def sample(folder):
    return tuple(dict(np.load(folder / name)) for name in ("input.npz", "expected.npz"))


def read_trained(name):
    folder = corpus_path("caffe", name)
    inputs, expected = sample(folder)
    graph = layoutc.read(
        folder / "deploy.prototxt",
        weights=next(folder.glob("weights.*")),
        shapes={name: array.shape for name, array in inputs.items()},
        outputs=list(expected),
    )
    return graph, inputs, expected


@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_matches_caffe(name):
    graph, inputs, expected = read_trained(name)
    assert_matches(compiled(graph).model.run(inputs), expected)


@pytest.mark.parametrize("name", ["lenet", "cifar10_quick_v1"])
def test_a_snapshot_is_a_definition_too(name):
    folder = corpus_path("caffe", name)
    inputs, expected = sample(folder)
    graph = layoutc.read(folder / "weights.caffemodel", shapes={"data": inputs["data"].shape})
    assert_matches(interpret(graph, inputs), {"ip2": expected["ip2"]})


def test_every_definition_is_listed():
    root = corpus_path("caffe")
    found = {
        str(path.relative_to(root).with_suffix(""))
        for path in root.glob("*/*.prototxt")
        if "bottom" in path.read_text()
    }
    assert found == {*DEFINITIONS, *(f"{name}/deploy" for name in TRAINED)}


def read_definition(name):
    options, _ = DEFINITIONS[name]
    return layoutc.read(corpus_path("caffe", f"{name}.prototxt"), random_weights=True, **options)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition_reads(name):
    *_, last = read_definition(name).outputs.values()
    assert last.shape == DEFINITIONS[name][1]


@pytest.mark.sweep
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition_compiles_and_runs(name):
    graph = read_definition(name)
    for output in compiled(graph).model.run(random_inputs(graph)).values():
        assert np.isfinite(output).all()
        assert output.std() > 0
