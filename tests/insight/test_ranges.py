"""`compile`, `explain`, `bench`, `verify` and `run` with run-time sizes."""

import json

import numpy as np
import onnx
import pytest

import layoutc
from bench.peers import OnnxRuntime
from bench.writer import OnnxWriter
from layoutc.codegen import target_named
from layoutc.compiler import Compiler
from layoutc.insight.ranges import Ranges
from layoutc.insight.references import Reference
from layoutc.insight.verification import verify_model
from layoutc.ir import Arg, call
from layoutc.ir.sizes import is_fixed
from layoutc.ops import Elementwise
from layoutc.passes import STANDARD
from layoutc.passes.rewriter import rule
from tests.data.sets import pictures, png
from tests.library.test_caches import attention
from tests.networks.small import filters
from tests.support import assert_matches

pytestmark = pytest.mark.xdist_group("ranges")

SHAPE = "--shape", "x=1x3x2..24x2..24"
SIDES = [(6, 9), (12, 4), (2, 24)]


def network():
    """It takes only even heights."""
    net = OnnxWriter()
    x = net.Conv(net.input("x", ["n", 3, "height", "width"]), filters(4, 3, 3, 3), pads=[1] * 4)
    scores = net.Flatten(net.GlobalAveragePool(x))
    pairs = net.Reshape(net.Transpose(x, perm=[0, 1, 3, 2]), np.int64([0, 0, 0, -1, 2]))
    return net.model({"pairs": pairs, "scores": scores})


def finder(shape=("n", 3, "height", "width")):
    net = OnnxWriter()
    x = net.input("x", shape)
    return net.model({"places": net.NonZero(net.Greater(x, np.float32(0.5)))})


def write_images(folder, sides):
    folder.mkdir()
    images = [pictures(1, *each)[0] for each in sides]
    for at, image in enumerate(images):
        (folder / f"{at}.png").write_bytes(png(image))
    return [image.astype(np.float32) for image in images]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    onnx.save(network(), folder / "net.onnx")
    graph = layoutc.read(network(), shapes={"height": (2, 24), "width": (2, 24)})
    layoutc.compile(graph, output=folder / "net.so")
    return folder


@pytest.mark.sweep
def test_compile_shows_ranges_and_guards(cli, folder):
    done = cli("compile", "net.onnx", *SHAPE, "--usual", "width=20", "-o", "b.so", cwd=folder)
    assert "width: 2 to 24, usually 20" in done.stderr and "guard: " in done.stderr


def test_explain_prices_one_plan_at_any_size(cli, folder):
    small, large = (
        json.loads(cli("explain", "net.onnx", *SHAPE, "--json", "--at", at, cwd=folder).stdout)
        for at in ("x=1x3x4x5", "height=24")
    )
    assert small["at"] == {"height": 4, "width": 5} and large["at"]["height"] == 24
    first, second = (next(x for x in own["steps"] if x["op"] == "conv") for own in (small, large))
    assert first["result"] == "f32[1,4,4,5]"
    assert first["chosen"]["algorithm"] == second["chosen"]["algorithm"]
    assert first["chosen"]["cost"] < second["chosen"]["cost"]


def test_bench_and_its_profile_take_a_size(cli, folder):
    assert (
        "at height=4 width=8"
        in cli("bench", "net.so", "--seconds", 0, "--at", "height=4", cwd=folder).stdout
    )
    options = "net.so", "--seconds", 0, "--profile", "--at", "x=1x3x6x5"
    kernels = json.loads(cli("bench", *options, "--json", cwd=folder).stdout)["kernels"]
    assert max(x["flops"] for x in kernels) == 2 * 4 * 27 * 6 * 5
    assert "guard: " in cli("bench", *options, cwd=folder).stdout


@pytest.mark.parametrize(
    ("at", "problem"),
    [
        ("height=26", "from 2 to 24"),
        ("height=5", "does not hold"),
        ("depth=4", "There are 'x', 'height', 'width'"),
        ("height=2..4", "no ranges"),
    ],
)
def test_a_size_that_the_library_does_not_take_is_refused(cli, folder, at, problem):
    done = cli("bench", "net.so", "--at", at, cwd=folder)
    assert done.returncode == 2 and problem in done.stderr


def test_trials_reach_the_ends_and_keep_the_guards():
    ranges = Ranges.of(layoutc.read(network(), shapes={"height": (1, 25), "width": (1, 24)}))
    tried = {tuple(ranges.by_name(sizes).values()) for sizes in ranges.trials()}
    assert {(2, 1), (24, 24), (2, 24), (24, 1), (12, 13)} <= tried
    assert not any(height % 2 for height, _ in tried)


def test_verify_tries_several_sizes(cli, folder):
    done = cli("verify", "net.onnx", *SHAPE, cwd=folder)
    assert done.returncode == 0
    assert "height=2 width=2\n" in done.stdout and "height=24 width=24\n" in done.stdout


def test_verify_names_the_size_that_fails():
    @rule
    def spoil(node, rewriter):
        if node.op == Elementwise(-Arg(0)) and not is_fixed(size := node.output.shape[1]):
            factor = call("f32", call("less", size, 9))
            return rewriter.add(Elementwise(-Arg(0) * factor), *node.inputs)
        return None

    net = OnnxWriter()
    graph = layoutc.read(net.model({"y": net.Neg(net.input("x", [1, "n"]))}), shapes={"n": (0, 9)})
    verdict = verify_model(graph, Compiler(target_named("cpu"), pipeline=STANDARD.then(spoil)), {})
    assert not verdict.is_right and verdict.sizes[-1] == "n=9" and "spoil" in verdict.culprit


@pytest.mark.sweep
def test_verify_follows_shapes_that_depend_on_data(cli, tmp_path):
    onnx.save(finder(), tmp_path / "net.onnx")
    assert cli("verify", "net.onnx", *SHAPE, cwd=tmp_path).returncode == 0


def test_a_tie_may_decide_a_count():
    net = OnnxWriter()
    found = net.NonZero(net.Greater(net.Exp(net.input("x", [3])), np.float32(1)))
    graph = layoutc.read(net.model({"y": found}))
    reference = Reference(graph, {"x": np.float32([1, 1e-9, -1])}, "fp32")
    assert reference.accepts("y", np.int64([[0]])) and reference.accepts("y", np.int64([[0, 1]]))
    assert not reference.accepts("y", np.int64([[1]]))


def test_run_takes_images_of_unequal_sizes(cli, folder, tmp_path):
    images = write_images(tmp_path / "images", SIDES)
    done = cli("run", folder / "net.so", "--input", "images", "-o", "out.npz", cwd=tmp_path)
    assert "pairs: float32 3x4x4..24x1..6x2" in done.stdout
    saved = np.load(tmp_path / "out.npz")
    for row, image in enumerate(images):
        actual = {"pairs": saved[f"pairs/{row}"], "scores": saved["scores"][row : row + 1]}
        assert_matches(actual, OnnxRuntime(network()).run({"x": image[None]}))
    top = cli("run", folder / "net.so", "--input", "images", "--top", 1, cwd=tmp_path).stdout
    assert [line.split("\t")[0] for line in top.splitlines()] == [f"images/{n}.png" for n in "012"]

    cli(
        "run",
        folder / "net.so",
        "--input",
        "images",
        "--resize",
        "4x6",
        "-o",
        "a.npz",
        cwd=tmp_path,
    )
    assert np.load(tmp_path / "a.npz")["pairs"].shape == (3, 4, 6, 2, 2)


@pytest.mark.parametrize(("sides", "problem"), [((4, 30), "from 2 to 24"), ((5, 5), "reshaped")])
def test_an_image_that_does_not_fit_is_named(cli, folder, tmp_path, sides, problem):
    write_images(tmp_path / "images", [(4, 4), sides, (4, 4)])
    done = cli("run", folder / "net.so", "--input", "images", "-o", "out.npz", cwd=tmp_path)
    assert done.returncode == 2 and "images/1.png: " in done.stderr and problem in done.stderr
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    "shape",
    [pytest.param(("n", 3, "height", "width"), marks=pytest.mark.sweep), (3, "height", "width")],
)
def test_run_keeps_each_image_s_detections_apart(cli, tmp_path, shape):
    images = write_images(tmp_path / "images", SIDES)
    graph = layoutc.read(finder(shape), shapes={"height": (2, 24), "width": (2, 24)})
    layoutc.compile(graph, output=tmp_path / "net.so")
    cli("run", "net.so", "--input", "images", "--scale", 1 / 256, "-o", "out.npz", cwd=tmp_path)
    for row, image in enumerate(images):
        expected = np.nonzero(image.reshape(-1, *image.shape)[0 if len(shape) == 3 else ...] > 128)
        assert np.array_equal(np.load(tmp_path / "out.npz")[f"places/{row}"], expected)


@pytest.mark.sweep
def test_devices_split_images_of_one_size_only(cli, cuda, folder, tmp_path):
    write_images(tmp_path / "images", SIDES)
    graph = layoutc.read(network(), shapes={"height": (2, 24), "width": (2, 24)})
    layoutc.compile(graph, target="cuda:sm_80", output=tmp_path / "cuda.so")
    options = folder / "net.so", "cuda.so", "--input", "images", "--devices", "cpu=0.5,cuda=0.5"
    assert "--devices cannot split" in cli("run", *options, cwd=tmp_path).stderr
    cli("run", *options, "--resize", "4x6", "-o", "both.npz", cwd=tmp_path)
    cli("run", options[0], *options[2:4], "--resize", "4x6", "-o", "cpu.npz", cwd=tmp_path)
    assert_matches(dict(np.load(tmp_path / "both.npz")), dict(np.load(tmp_path / "cpu.npz")))


@pytest.mark.sweep
def test_a_kept_cache_is_explained_and_verified(cli, tmp_path):
    onnx.save(attention(), tmp_path / "net.onnx")
    options = "net.onnx", "--shape", "new=1..9", "--shape", "past=0..40", "--keep-cache"
    assert "overwrite" in cli("explain", *options, "--at", "past=7", cwd=tmp_path).stdout
    verdict = json.loads(cli("verify", *options, "--json", cwd=tmp_path).stdout)
    assert verdict["is_right"]
    assert verdict["sizes"] == ["new=3 past=0", "new=1 past=3", "new=3 past=4"]
    assert cli("compile", *options, cwd=tmp_path).returncode == 0
    assert cli("bench", "net.so", "--seconds", 0, cwd=tmp_path).returncode == 0


@pytest.mark.sweep
def test_each_size_gets_the_random_numbers_of_a_first_run(cli, tmp_path):
    net = OnnxWriter()
    x = net.input("x", [1, "n"])
    onnx.save(net.model({"y": net.Add(x, net.RandomUniformLike(x))}), tmp_path / "net.onnx")
    done = cli("verify", "net.onnx", "--shape", "n=1..9", cwd=tmp_path)
    assert done.returncode == 0 and "draws random numbers" in done.stdout
