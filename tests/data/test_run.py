"""`layoutc run` over data sets and devices, and `layoutc bench --scaling`."""

import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.data.classes import TopClasses
from layoutc.data.scaling import Scaling
from layoutc.runtime.manifest import read_manifest
from layoutc.runtime.tensors import Tensor
from tests.caffe import nets
from tests.data.sets import pictures, png, raw, write_lmdb
from tests.data.test_any_batch import classifier
from tests.support import assert_matches, normal

pytestmark = pytest.mark.xdist_group("run")

IMAGES = pictures(37, 8, 8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    layoutc.compile(classifier(), batch=[1, 16], output=folder / "cpu.so")
    layoutc.compile(classifier(), target="cuda:sm_80", output=folder / "cuda.so")
    np.save(folder / "x.npy", IMAGES.astype(np.float32))
    write_lmdb(folder / "lmdb", map(raw, IMAGES, range(37)))
    (folder / "images").mkdir()
    for at, image in enumerate(IMAGES):
        padded = np.pad(image, [(0, 0), (1, 1), (at % 3, at % 3)])
        (folder / "images" / f"{at:02}.png").write_bytes(png(padded))
    return folder


def assert_saved(path, images=IMAGES):
    expected = OnnxRuntime(classifier()).run({"x": images.astype(np.float32)})
    assert_matches({"y": np.load(path)}, expected)


@pytest.mark.parametrize("source", ["x.npy", "lmdb", "images"])
def test_a_source_is_streamed(cli, folder, tmp_path, source):
    options = "--crop", 8, "--mean", "1,2,3", "--scale", 0.5, "--batch", 10
    done = cli("run", "cpu.so", "--input", source, "-o", tmp_path / "y.npy", *options, cwd=folder)
    assert done.stdout.startswith("y: float32 37x5, from")
    assert_saved(tmp_path / "y.npy", (IMAGES - np.float32([1, 2, 3])[:, None, None]) / 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_numbers_become_the_models_floats(cli, folder, tmp_path, dtype):
    np.save(tmp_path / "x.npy", IMAGES.astype(dtype))
    cli("run", folder / "cpu.so", "--input=x.npy", "-o", "y.npy", cwd=tmp_path)
    assert_saved(tmp_path / "y.npy")


def test_several_inputs_and_outputs_on_other_axes(cli, tmp_path):
    net, inputs = OnnxWriter(), {"a": normal(9, 2, 3), "b": normal(2, 9, 3), "c": normal(3)}
    a = net.Transpose(net.input("a", ["n", 2, 3]), perm=[1, 0, 2])
    total = net.Add(net.Add(a, net.input("b", [2, "n", 3])), net.input("c", [3]))
    model = net.model({"file": total, "sub/c": net.Neg("c")})
    layoutc.compile(model, output=tmp_path / "net.so")
    for name, array in inputs.items():
        np.save(tmp_path / name, array)
    given = [f"--input={name}={name}.npy" for name in inputs]
    assert cli("run", "net.so", *given, "--batch", 4, "-o", "y.npz", cwd=tmp_path).returncode == 0
    assert_matches(dict(np.load(tmp_path / "y.npz")), OnnxRuntime(model).run(inputs))
    assert "name an .npz" in cli("run", "net.so", *given, "-o", "y.npy", cwd=tmp_path).stderr
    np.save(tmp_path / "a", inputs["a"][1:])
    assert "'a' has 8, 'b' has 9" in cli("run", "net.so", *given, cwd=tmp_path).stderr


def test_an_unreadable_record_leaves_no_output(cli, folder, tmp_path):
    write_lmdb(tmp_path / "lmdb", [*map(raw, IMAGES, range(37)), b"\xff"])
    (tmp_path / "y.npy").write_text("from before")
    done = cli("run", folder / "cpu.so", "--input=lmdb", "--batch=4", "-o", "y.npy", cwd=tmp_path)
    assert done.returncode == 1
    assert "record 37 of lmdb (key '00000037')" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lmdb", "y.npy"]
    assert (tmp_path / "y.npy").read_text() == "from before"


def best_classes(images, count):
    scores = OnnxRuntime(classifier()).run({"x": images.astype(np.float32)})["y"]
    order = np.argsort(-scores)[:, :count]
    return order, np.take_along_axis(scores, order, 1)


def printed_classes(done):
    """The samples' names, their classes, and the scores of those."""
    assert done.returncode == 0, done.stderr
    lines = [line.split("\t") for line in done.stdout.splitlines()]
    cells = np.array([[x.removesuffix(")").rsplit(" (", 1) for x in line[1:]] for line in lines])
    return [line[0] for line in lines], cells[..., 0], cells[..., 1].astype(float)


@pytest.mark.parametrize(
    ("source", "name"), [("x.npy", "row {}"), ("lmdb", "{:08}"), ("images", "images/{:02}.png")]
)
def test_the_best_classes_are_printed(cli, folder, source, name):
    options = "--crop=8", "--mean=9", "--std=58,57,56", "--batch=10", "--top=3"
    done = cli("run", "cpu.so", "--input", source, *options, cwd=folder)
    names, classes, scores = printed_classes(done)
    expected = best_classes((IMAGES - 9.0) / np.array([58, 57, 56])[:, None, None], 3)
    assert names == [name.format(at) for at in range(37)]
    np.testing.assert_array_equal(classes.astype(int), expected[0])
    np.testing.assert_allclose(scores, expected[1], rtol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "ant\nbee, wild\n# cat\n2 dogs\neel\n\n",
        '\ufeffant\r\n"bee, wild"\r\n"# cat"\r\n2 dogs\r\neel',
        '# number,name\n4,eel\n0,ant\n1,"bee, wild"\n2,# cat\n3,2 dogs\n',
    ],
)
def test_classes_are_named(cli, folder, tmp_path, text):
    (labels := tmp_path / "labels.txt").write_bytes(text.encode())
    done = cli("run", "cpu.so", "--input=x.npy", "--labels", labels, cwd=folder)
    names = np.array(["ant", "bee, wild", "# cat", "2 dogs", "eel"])
    np.testing.assert_array_equal(printed_classes(done)[1], names[best_classes(IMAGES, 5)[0]])


def test_names_that_are_not_one_for_each_class(cli, folder, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("background\na\nb\nc\nd\ne\n")
    done = cli("run", "cpu.so", "--input=x.npy", "--labels", labels, cwd=folder)
    assert "names 6 classes, and the model scores 5" in done.stderr


def test_a_model_with_a_fixed_batch_names_its_images_too(cli, tmp_path):
    net = OnnxWriter()
    mixed = net.Softmax(net.Flatten(net.input("x", [2, 3, 1, 1])), axis=0)
    layoutc.compile(net.model({"y": mixed}), output=tmp_path / "net.so")
    for name, pixel in (("a", [9, 0, 0]), ("é", [0, 9, 0])):
        Image.new("RGB", (1, 1), tuple(pixel)).save(tmp_path / f"{name}.png")
    done = cli("run", "net.so", "--input=.", "--top=1", cwd=tmp_path)
    assert done.stdout == "a.png\t0 (0.9999)\né.png\t1 (0.9999)\n"


def test_which_scores_are_ranked_and_how():
    scores, other = Tensor((3, 2, 1), np.dtype("f4"), 1), Tensor((2,), np.dtype("i8"), 0)
    top = TopClasses({"label": other, "y": scores}, 2, 9, None)
    lines = top.lines({"y": np.array([[1, 2, 2], [1, 5, np.nan]]).T[..., None]})
    assert list(lines) == ["1 (2)\t2 (2)\t0 (1)", "2 (nan)\t1 (5)\t0 (1)"]
    for outputs in ({"a": scores, "b": scores}, {"map": Tensor((2, 3, 3), scores.dtype, 0)}):
        with pytest.raises(layoutc.LayoutcError, match="exactly one output with a score"):
            TopClasses(outputs, 2, 1, None)


@pytest.mark.parametrize("filter", ["pillow", "opencv"])
def test_the_shorter_side_is_resized_by_either_filter(cli, folder, tmp_path, filter):
    (tmp_path / "x.png").write_bytes(png(pictures(1, 20, 29)[0]))
    options = "--resize=8", "--crop=8", "--filter", filter, "-o", "y.npy"
    assert cli("run", folder / "cpu.so", "--input=x.png", *options, cwd=tmp_path).returncode == 0
    ((resized, _),) = layoutc.batches(tmp_path / "x.png", resize=(8, 11), filter=filter)
    assert_saved(tmp_path / "y.npy", resized[..., 2:10])


def samples_by_gpu(driver, library):
    steps = sum(kernel.steps for kernel in read_manifest(library).entries[0].kernels)
    launches = Counter(launch.device for launch in driver.take_launches())
    return {gpu: count / steps for gpu, count in launches.items()}


@pytest.mark.parametrize(
    ("devices", "expected"),
    [("cpu=0.4,cuda:0=0.6", {0: 22}), ("cuda:1=.5,cpu=.2,cuda:0=.3", {0: 11, 1: 19})],
)
def test_a_batch_is_split_in_order(cli, folder, tmp_path, driver, devices, expected):
    options = "--input=x.npy", "--batch=10", "--devices", devices, "-o", tmp_path / "y.npy"
    with driver.configured(devices=2, counts=1):
        assert cli("run", "cpu.so", "cuda.so", *options, cwd=folder).returncode == 0
    assert samples_by_gpu(driver, folder / "cuda.so") == expected
    assert_saved(tmp_path / "y.npy")


def test_auto_follows_throughput(cli, folder, tmp_path, driver, monkeypatch):
    options = "--input=x.npy", "--devices=auto", "-o", tmp_path / "y.npy"
    with driver.configured(devices=2):
        assert "cuda:1 takes" in cli("run", "cpu.so", "cuda.so", *options, cwd=folder).stderr
        assert_saved(tmp_path / "y.npy")
        monkeypatch.setattr("layoutc.data.split.Device.throughput", lambda x: len(x.contexts))
        done = cli("run", "cpu.so", "cuda.so", *options, cwd=folder)
    assert "cpu takes 20%, cuda:0 takes 40%, cuda:1 takes 40%" in done.stderr


def troll(folder, *settings):
    layers = (f"layer {{ type: 'TanH' bottom: 'x' top: 'x' {x} }}\n" for x in settings)
    return nets.read(folder, "input: 'x' input_dim: [1, 3, 8, 8]\n" + "".join(layers))


def test_a_prototxts_proportions_are_the_default(cli, tmp_path, driver):
    split = "gpu_0_batch_proportion: 0.25 gpu_1_batch_proportion: 0.5"
    graph = troll(tmp_path, "gpu_0_batch_proportion: 1", split, split, "")
    for target in ("cpu", "cuda:sm_80"):
        with pytest.warns(match="in its own way.*0.25 on GPU 0, 0.5 on GPU 1"):
            layoutc.compile(graph, target=target, output=tmp_path / f"{target[:4]}.so")
    np.save(tmp_path / "x", x := normal(16, 3, 8, 8))
    with driver.configured(devices=2, counts=1):
        cli("run", "cpu.so", "cuda.so", "--input=x.npy", "-o", "y.npy", cwd=tmp_path)
    assert samples_by_gpu(driver, tmp_path / "cuda.so") == {0: 4, 1: 8}
    assert_matches({"x": np.load(tmp_path / "y.npy")}, {"x": np.tanh(np.tanh(np.tanh(np.tanh(x))))})
    with pytest.warns(match="cuda:0, cuda:1, for which there is no library"):
        assert cli("run", "cpu.so", "--input=x.npy", cwd=tmp_path).returncode == 0


def test_proportions_that_cannot_be_kept(tmp_path):
    with pytest.warns(match="for the whole net: it has no default"):
        layoutc.compile(troll(tmp_path, "gpu_2_depth_proportion: 0.5"))
    with pytest.raises(layoutc.LayoutcError, match="add up to 1 at most"):
        troll(tmp_path, "gpu_0_batch_proportion: 0.7 gpu_1_batch_proportion: 0.7")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--devices=cuda:0"], "needs a library compiled with --target cuda"),
        (["--devices=cpu=0.4"], "add up to 1"),
        (["--devices=tpu"], "--devices takes"),
        (["--device=1"], "needs a library compiled for CUDA"),
        (["--resize=8x8"], "x.npy is an array"),
        (["--std=1;2"], "std is a number above 0"),
        (["--labels=none.txt"], "cannot read none.txt"),
        (["-o", "y.csv"], "an .npy or .npz file"),
        (["cpu.so"], "one library for each target"),
        (["-o", "x.npy"], "would overwrite"),
    ],
)
def test_a_wrong_call(cli, folder, options, phrase):
    done = cli("run", "cpu.so", "--input=x.npy", *options, cwd=folder)
    assert (done.returncode, phrase in done.stderr) == (2, True)


def test_amdahls_fit():
    rates = dict(zip((1, 2, 4, 6, 8), (5884, 11364, 19485, 27871, 31528), strict=True))
    assert round(Scaling(rates).parallel_fraction, 3) == 0.935
    assert Scaling(rates).efficiency(8) == pytest.approx(0.6698, abs=1e-4)
    assert Scaling({1: 5}).parallel_fraction is None


@pytest.mark.parametrize(("library", "over"), [("cpu.so", "threads"), ("cuda.so", "gpus")])
def test_scaling_is_reported_and_drawn(cli, folder, tmp_path, driver, library, over):
    options = "--scaling", "--threads=2", "--seconds=0", "--json", "--plot", tmp_path / "plot.svg"
    with driver.configured(devices=2):
        report = json.loads(cli("bench", library, *options, cwd=folder).stdout)
    assert (report["over"], [x["workers"] for x in report["points"]]) == (over, [1, 2])
    assert 0 <= report["parallel_fraction"] <= 1
    assert "Amdahl" in (tmp_path / "plot.svg").read_text()
