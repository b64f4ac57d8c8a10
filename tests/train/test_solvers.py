"""`layoutc train`, against real Caffe's weights and against NumPy."""

import json
import shutil

import numpy as np
import pytest

from bench import lenet
from bench.tolerance import relative_error
from layoutc.frontends.caffe.schema import FillerProto, SolverProto
from layoutc.frontends.caffe.training.fillers import filled
from layoutc.train.settings import learning_rate
from tests.caffe import nets
from tests.corpus import corpus_path
from tests.data.sets import pictures, png, raw, write_lmdb
from tests.support import assert_matches
from tests.train import solvers
from tests.train.solvers import IMAGES, LABELS, LINEAR, LOSS, RANDOM, data, dense, layer, weights

NOISE = "dummy_data_param { shape { dim: 4 } data_filler { type: 'gaussian' } }"


def train(cli, folder, *options, solver="solver.prototxt"):
    done = cli("train", solver, "--json", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def writable_copy(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copyfile).chmod(0o755)
    return destination


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adam"])
def test_real_caffes_steps(cli, tmp_path, name):
    folder = writable_copy(corpus_path("caffe/solver_steps"), tmp_path / "steps")
    train(cli, folder, "--weights=initial.caffemodel", solver=f"{name}_solver.prototxt")
    start, actual, expected = (
        weights(folder / f"{x}.caffemodel")
        for x in ("initial", f"{name}_iter_6", f"{name}_expected")
    )
    assert_matches(*({k: x[k] - start[k] for k in x} for x in (actual, expected)), tolerance=0.01)


def updated(kind, g, history, step):
    """The step over the learning rate, by Caffe's own account of each type."""
    h, s = history
    match kind:
        case "AdaGrad" | "RMSProp":
            h[...] = h + g * g if kind == "AdaGrad" else 0.9 * h + 0.1 * g * g
            return g / (np.sqrt(h) + 1e-3)
        case "AdaDelta":
            h[...] = 0.8 * h + 0.2 * g * g
            update = g * np.sqrt((s + 1e-3) / (h + 1e-3))
            s[...] = 0.8 * s + 0.2 * update * update
            return update
        case "Adam":
            h[...], s[...] = 0.8 * h + 0.2 * g, 0.999 * s + 0.001 * g * g
            return np.sqrt(1 - 0.999**step) / (1 - 0.8**step) * h / (np.sqrt(s) + 1e-3)
    before = h.copy()
    h[...] = 0.8 * h + g
    return h if kind == "SGD" else 1.8 * h - 0.8 * before


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
def test_each_type_with_multipliers_clipping_and_l1(cli, tmp_path, kind):
    net = data() + dense("fc", "data", 3, "param { lr_mult: 0.5 } param { decay_mult: 3 }") + LOSS
    settings = {"type": kind, "momentum": 0.8 * (kind not in ("AdaGrad", "RMSProp")), "max_iter": 4}
    settings |= {"rms_decay": 0.9, "delta": 1e-3, "weight_decay": 0.01, "regularization_type": "L1"}
    solvers.write(tmp_path, net, **settings, iter_size=2, clip_gradients=5)
    expected = solvers.seeded_start(tmp_path)
    history = {name: np.zeros((2, *x.shape)) for name, x in expected.items()}
    for step in range(4):
        summed = {
            k: 2 * x
            for k, x in solvers.linear_gradients(expected, (8 * step + np.arange(8)) % 22).items()
        }
        factor = min(5 / np.sqrt(sum((g * g).sum() for g in summed.values())), 1) / 2
        for name, rate, decay in (("fc/0", 0.05, 0.01), ("fc/1", 0.1, 0.03)):
            gradient = summed[name] * factor + decay * np.sign(expected[name])
            expected[name] -= rate * updated(kind, gradient, history[name], step + 1)
    train(cli, tmp_path, "--weights=start.caffemodel")
    assert_matches(weights(tmp_path / "solver_iter_4.caffemodel"), expected)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fixed", 1),
        ("step", 0.25),
        ("multistep", 0.25),
        ("exp", 2**-10),
        ("inv", 1 / 36),
        ("poly", 0.5625),
        ("sigmoid", 1 / (1 + np.exp(-3))),
    ],
)
def test_learning_rate_policies(policy, expected):
    settings = {"gamma": 0.5, "power": 2, "stepsize": 4, "stepvalue": [3, 10, 11], "max_iter": 40}
    assert learning_rate(SolverProto(base_lr=2, lr_policy=policy, **settings), 10) == pytest.approx(
        2 * expected
    )


@pytest.mark.parametrize(
    ("settings", "mean", "deviation"),
    [
        ({"value": 2}, 2, 0),
        ({"type": "uniform", "min": 1, "max": 4}, 2.5, 0.866),
        ({"type": "gaussian", "mean": 1, "std": 3}, 1, 3),
        ({"type": "gaussian", "sparse": 50}, 0, 0.5),
        ({"type": "xavier"}, 0, 1 / 40),
        ({"type": "msra", "variance_norm": "FAN_OUT"}, 0, 1 / 40),
        ({"type": "positive_unitball"}, 1 / 1600, 0.577 / 1600),
        ({"type": "bilinear"}, 0.25, 0.1875),
    ],
)
def test_fillers(settings, mean, deviation):
    values = filled(FillerProto(**settings), (200, 100, 4, 4), np.random.default_rng(0))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.01 * deviation)


def test_losses_accuracy_and_test_passes(cli, tmp_path):
    net = (
        LINEAR
        + dense("one", "data", 1)
        + dense("other", "data")
        + layer("Sigmoid", "target", "other")
    )
    net += layer("SoftmaxWithLoss", "some", "fc label", "loss_param { ignore_label: 1 }")
    net += layer("Accuracy", "top2", "fc label", "accuracy_param { top_k: 2 }")
    net += layer("EuclideanLoss", "squared", "one label", "loss_weight: 0.5")
    net += layer("SigmoidCrossEntropyLoss", "entropy", "fc target") + layer(
        "HingeLoss", "hinge", "fc label"
    )
    net += layer(
        "ContrastiveLoss", "pairs", "fc other label", "contrastive_loss_param { margin: 2 }"
    )
    solvers.write(tmp_path, net, max_iter=2, test_iter=1, test_interval=1, base_lr=0.01)
    (actual,) = train(cli, tmp_path)["tests"]

    own, x, y = weights(tmp_path / "solver_iter_2.caffemodel"), IMAGES[8:12], LABELS[8:12]
    fc, one, other = (
        (x.reshape(4, -1) - 128.0) / 128 @ own[f"{k}/0"].T + own[f"{k}/1"]
        for k in ("fc", "one", "other")
    )
    each, labelled = np.log(np.exp(fc).sum(1)) - fc[range(4), y], np.eye(3)[y]
    distance = np.linalg.norm(fc - other, axis=1)
    expected = {
        "loss": each.mean(),
        "some": each[y != 1].mean(),
        "top2": (fc.argmin(1) != y).mean(),
        "squared": ((one[:, 0] - y) ** 2).mean() / 2,
        "entropy": (np.logaddexp(0, fc) - fc / (1 + np.exp(-other))).sum() / 4,
        "hinge": np.maximum(1 + fc * (1 - 2 * labelled), 0).sum() / 4,
        "pairs": (np.where(y, distance, np.maximum(2 - distance, 0)) ** 2).mean() / 2,
    }
    assert actual == pytest.approx(expected, 1e-4)


def test_shared_frozen_and_cut_off_weights(cli, tmp_path):
    shared = "param { name: 'w' } param { name: 'b' lr_mult: 0 }"
    net = (
        data()
        + dense("fc", "data", 3, shared)
        + dense("twin", "data", 3, shared)
        + dense("cut", "data")
        + LOSS
    )
    net += layer("SoftmaxWithLoss", "again", "twin label", "loss_weight: 2")
    net += layer("SoftmaxWithLoss", "none", "cut label", "propagate_down: [false, false]")
    solvers.write(tmp_path, net, max_iter=2, snapshot=1, snapshot_format="HDF5")
    start = solvers.seeded_start(tmp_path)
    train(cli, tmp_path, "--weights=start.caffemodel")
    first, second = (weights(tmp_path / f"solver_iter_{at}.caffemodel.h5") for at in (1, 2))
    expected = start["fc/0"] - 0.3 * solvers.linear_gradients(start, np.arange(4))["fc/0"]
    assert max(relative_error(first[name], expected) for name in ("fc/0", "twin/0")) < 1e-5
    np.testing.assert_array_equal(second["twin/1"], start["fc/1"])
    np.testing.assert_array_equal(second["cut/0"], first["cut/0"])


def test_a_shared_blob_loads_from_any_of_its_layers(cli, tmp_path):
    shared = "param { name: 'w' }"
    net = data() + dense("new", "data", 3, shared) + dense("fc", "data", 3, shared) + LOSS
    start = solvers.seeded_start(solvers.write(tmp_path, net, max_iter=0))
    train(cli, tmp_path, "--weights=start.caffemodel")
    written = weights(tmp_path / "solver_iter_0.caffemodel")
    np.testing.assert_array_equal(written["new/0"], start["fc/0"])


def test_an_image_list_trains_as_its_lmdb_does(cli, tmp_path):
    listed = (
        LINEAR.replace("'Data'", "'ImageData'")
        .replace("data_param { source: 'lmdb'", "image_data_param { source: 'list'")
        .replace("backend: LMDB", "root_folder: 'images/'")
    )
    folders = [
        solvers.write(tmp_path / name, net, max_iter=7)
        for name, net in (("a", LINEAR), ("b", listed))
    ]
    (folders[1] / "images").mkdir()
    for at, image in enumerate(IMAGES):
        (folders[1] / f"images/{at}.png").write_bytes(png(image[::-1]))
    (folders[1] / "list").write_text("".join(f"{at}.png {y}\n" for at, y in enumerate(LABELS)))
    assert train(cli, folders[0])["loss"] == train(cli, folders[1])["loss"]


def test_a_snapshot_is_read_by_opencv_and_by_the_compiler(cli, tmp_path):
    import cv2

    train(cli, solvers.write(tmp_path, RANDOM, max_iter=3))
    deploy = "input: 'data' input_dim: [1, 3, 5, 5]\n" + "".join(RANDOM.splitlines(True)[1:5])
    snapshot, x = tmp_path / "solver_iter_3.caffemodel", IMAGES[:1, :, :5, :5] / np.float32(255)
    (ours,) = nets.run(nets.read(tmp_path, deploy, snapshot.read_bytes()), x)
    peer = cv2.dnn.readNetFromCaffe(str(tmp_path / "net.prototxt"), str(snapshot))
    peer.setInput(x)
    assert relative_error(peer.forward(), ours) < 1e-4


@pytest.mark.parametrize(
    "net", [pytest.param("LeNet", marks=pytest.mark.sweep), "with batchnorm and dropout"]
)
def test_a_step_on_the_gpu_matches_the_cpus(cli, tmp_path, driver, net):
    solvers.write(tmp_path, RANDOM, momentum=0.9, weight_decay=0.01, solver_mode="GPU")
    if net == "LeNet":
        text = corpus_path("caffe/bvlc_mnist/lenet_train_test.prototxt").read_text()
        (tmp_path / "net.prototxt").write_text(text.replace("examples/mnist/", ""))
        write_lmdb(
            tmp_path / "mnist_train_lmdb", map(raw, pictures(64, 28, 28, 1), np.arange(64) % 10)
        )
    steps = []
    for target in ("cpu", "cuda:sm_80"):
        with driver.configured(counts=1):
            train(cli, tmp_path, "--target", target)
        assert bool(driver.take_launches()) == (target != "cpu")
        with np.load(tmp_path / "solver_iter_1.solverstate") as saved:
            names = json.loads(saved["state.json"])["arrays"]
            steps.append({name: saved[str(at)] for at, name in enumerate(names)})
    # Batchnorm takes the bias before it off again, which leaves that only rounding for a gradient.
    assert_matches(*({k: x for k, x in own.items() if not k.endswith("conv/1")} for own in steps))


@pytest.mark.parametrize(
    ("net", "settings", "phrase"),
    [
        (LINEAR, {"solver_mode": "GPU"}, "no GPU. Train with --target cpu"),
        (LINEAR, {"lr_policy": "cosine"}, "lr_policy must be one of"),
        (LINEAR, {"type": "RMSProp", "momentum": 0.9}, "takes no momentum"),
        (LINEAR, {"min_lr": 1}, "'min_lr' is not known"),
        (LINEAR, {"net": "elsewhere"}, "relative to the working folder"),
        (LINEAR, {"snapshot_prefix": "missing/net"}, "snapshots go to missing"),
        (LINEAR.replace("'lmdb'", "'other'"), {}, "reads other, which is not there"),
        (LINEAR.replace("xavier", "glorot"), {}, "no filler of type 'glorot'"),
        (
            LINEAR.replace("num_output: 3", "num_output: 2"),
            {},
            "'loss' is not a whole number from 0 to 1",
        ),
        (LINEAR.replace("'Data'", "'WindowData'"), {}, "WindowData layer 'data' cannot be trained"),
        (data() + dense("fc", "data"), {}, "no loss"),
        (data() + dense("fc", "data") + dense("fc", "fc") + LOSS, {}, "has the same name"),
        (LINEAR + layer("DummyData", "noise", "", NOISE), {}, "only its constant filler"),
    ],
)
def test_a_solver_that_cannot_run(cli, tmp_path, driver, net, settings, phrase):
    with driver.configured(devices=0):
        done = cli("train", "solver.prototxt", cwd=solvers.write(tmp_path, net, **settings))
    driver.take_errors()
    assert done.returncode
    assert phrase in done.stderr


@pytest.mark.sweep
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("ranks", "sync"), [(1, None), (2, "bmuf"), (4, "bmuf")])
def test_lenet_learns_fashion_mnist(tmp_path, ranks, sync):
    if not lenet.FASHION_MNIST.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    lenet.prepare(corpus_path(""), tmp_path)
    outcome = lenet.trained(tmp_path, ranks, sync)
    assert outcome["iteration"] == 10_000
    assert outcome["tests"][0]["accuracy"] >= 0.885
