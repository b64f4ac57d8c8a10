"""What the runtime launches a kernel with: tensor maps, counters, its grid, and an early start."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from tvm import tirx

import layoutc
from layoutc.codegen import Destination, target_named
from layoutc.codegen.cuda import target
from layoutc.codegen.cuda.kernel import CudaKernel
from layoutc.codegen.cuda.loops.block import launch
from layoutc.codegen.cuda.tensor_map import Im2colMap, TiledMap
from layoutc.codegen.tir.view import View
from layoutc.compiler import Compiler
from layoutc.ir import Arg, Builder, DType, Op, Symbol, TensorType
from layoutc.ops import Elementwise
from tests.cuda.arrays import application
from tests.support import normal

pytestmark = [pytest.mark.xdist_group("cuda launches"), pytest.mark.usefixtures("no_leaks")]

WIDTH, SKIPPED, TASKS = 64, 8, 12
WORDS = 16  # of a tensor map. The stand-in's starts with address, flags, 5 extents and 4 strides
LARGE = 1 << 21  # the flag that old drivers set for small tensors too
PROBES = ("first", "after one", "after two")


@dataclass(frozen=True)
class Probe(Op):
    """A map of each of two matrices, and for each task that had a block, its counter."""

    def infer(self, inputs):
        return TensorType.plain(DType.u64, (2, WORDS)), TensorType.plain(DType.i32, (TASKS,))

    def evaluate(self, inputs, types):
        raise NotImplementedError


@dataclass(frozen=True)
class CudaProbe(CudaKernel):
    name = "probe"
    ops = (Probe,)

    @classmethod
    def candidates(cls, op, node, options):
        layouts = [[type.layout for type in types] for types in (node.input_types, node.types)]
        yield cls(options.machine).offer(*layouts, 1)

    def lower(self, op, routine):
        (a, b), (words, found) = routine.inputs, routine.outputs
        rows, row_bytes = a.type.shape[0], 4 * WIDTH
        tiled = TiledMap(
            view=a,
            offset=4 * SKIPPED,
            dtype=DType.f32,
            dims=(WIDTH - SKIPPED, rows),
            strides=(row_bytes,),
            box=(32, 8),
            swizzle=128,
        )
        im2col = Im2colMap(
            view=b,
            dtype=DType.f32,
            dims=(WIDTH, rows, 1),
            strides=(row_bytes, rows * row_bytes),
            lower=(-1,),
            upper=(-1,),
            channels=32,
            pixels=8,
        )
        counters = routine.counters(TASKS + rows)
        with launch(routine, threads=WORDS) as code, code.tasks(TASKS) as (task,):
            code.is_dependent, code.blocks_per_multiprocessor = True, 1
            code.call("cudaGridDependencySynchronize")
            with code.when(code.thread < 1):
                found.store(code, [task], counters[[task]])
                counters.store(code, [task], tirx.const(0, "int32"))
            for at, tensor_map in enumerate((tiled, im2col)):
                view = View.declare("words", TensorType.plain(DType.u64, (WORDS,)))
                pointer = tirx.buffer_data_pointer_type(view.buffer)
                start = tirx.reinterpret(pointer, tensor_map.passed(routine))
                code.emit(tirx.DeclBuffer(view.buffer, data=start))
                with code.when(task < 1):
                    words.store(code, [at, code.thread], view[[code.thread]])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    builder = Builder()
    x = builder.input("x", (Symbol("rows", 0, 1000, 4).size, WIDTH))
    twice, thrice = (builder.add(Elementwise(Arg(0) * n), x) for n in (2, 3))
    outputs = {}
    for name, operands in zip(PROBES, [(x, x), (twice, twice), (twice, thrice)], strict=True):
        maps, counters = builder.node(Probe(), operands).outputs
        outputs |= {f"maps {name}": maps, f"counters {name}": counters}
    path = tmp_path_factory.mktemp("cuda") / "net.so"
    with mock.patch.object(target, "KERNELS", (*target.KERNELS, CudaProbe)):
        compiler = Compiler(target_named("cuda:sm_90a"))
    compiler.build(builder.finish(outputs), Destination.checked(path, None))
    return path


@pytest.fixture
def probe(library, driver):
    """Runs a new context on a Hopper, and gives the last run's outputs and its input's address."""

    def run(*runs, **settings):
        with driver.configured(capability=90, **settings), application(driver) as app:
            model = layoutc.load(library)
            for rows in runs:
                x = app.array(normal(rows, WIDTH)) if rows else normal(0, WIDTH)
                filled = {name: np.full(y.shape, 7, y.dtype) for name, y in model.outputs.items()}
                outputs = {name: app.array(y) for name, y in filled.items()}
                model.run({"x": x}, outputs=outputs, stream=app.stream.value)
            return {name: y.numpy() for name, y in outputs.items()}, rows and x.address.value

    return run


@pytest.mark.parametrize("runs", [(5,), (9, 5, 5), (5, 5, 9, 5)], ids=["launched", "new", "moved"])
def test_maps_follow_the_sizes_and_the_arrays_of_a_run(probe, runs):
    outputs, address = probe(*runs)
    tiled, im2col = outputs["maps first"].tolist()
    assert (tiled[0], tiled[2:4], tiled[7]) == (address + 4 * SKIPPED, [WIDTH - SKIPPED, 5], 256)
    assert (im2col[0], im2col[2:5], im2col[7:9]) == (address, [WIDTH, 5, 1], [256, 5 * 256])


def test_an_empty_tensor_has_no_map(probe):
    outputs, _ = probe(0)
    assert not outputs["maps first"].any()


@pytest.mark.parametrize(
    ("rows", "version", "flag"), [(511, 13010, 0), (512, 13010, LARGE), (511, 13020, LARGE)]
)
def test_an_old_driver_is_corrected_for_small_tensors(probe, rows, version, flag):
    outputs, _ = probe(rows, version=version)
    assert outputs["maps first"][1, 1] == flag


@pytest.mark.parametrize(("multiprocessors", "blocks"), [(1, 1), (5, 5), (132, TASKS)])
def test_a_persistent_grid_fits_the_device_and_finds_zeros(probe, multiprocessors, blocks):
    outputs, _ = probe(3, 3, multiprocessors=multiprocessors)
    for name in PROBES:
        assert outputs[f"counters {name}"].tolist() == [0] * blocks + [7] * (TASKS - blocks)


def test_a_launch_starts_early_only_after_one_kernel(probe, driver):
    probe(3, 3)
    graph = driver.latest_graph()
    early = [node for node, is_dependent in graph.nodes("is_dependent") if is_dependent]
    assert sorted(dict(graph.in_degree).values()) == [0, 0, 0, 1, 2]
    assert [graph.in_degree[node] for node in early] == [1]


@pytest.mark.parametrize("capability", [89, 100])
def test_a_library_for_sm_90a_runs_on_nothing_else(library, driver, capability):
    with (
        driver.configured(capability=capability),
        pytest.raises(layoutc.LayoutcError, match="runs on Hopper alone"),
    ):
        layoutc.load(library).run({"x": normal(1, WIDTH)})
