"""Running over a data set: `python -m bench.data_sets`. It writes its part of the docs."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import layoutc
from bench import report
from bench.compare import command_cost, error_of
from bench.networks import network
from bench.peers import Arrays, OnnxRuntime, OpenVino
from bench.side_by_side import Engine, median_times
from bench.tolerance import TOLERANCE
from layoutc.data.messages import Datum
from layoutc.optional import needing
from layoutc.runtime.timing import sample_inputs, time_runs

BATCH, SHAPE = 64, (3, 224, 224)
_BUDGET_MB, _MEMORY_BATCH, _WAITING_BATCHES = 100, 16, 30


class OpenVinoStreams:
    """Its throughput mode, in which each thread takes a part of the batch on its own."""

    def __init__(self, path: Path, threads: int) -> None:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        settings |= {"NUM_STREAMS": threads, "ENABLE_CPU_PINNING": False}
        model = openvino.Core().compile_model(path, "CPU", settings)
        self._requests = [model.create_infer_request() for _ in range(threads)]

    def run(self, inputs: Arrays) -> Arrays:
        (images,) = inputs.values()
        for request, part in zip(
            self._requests, np.split(images, len(self._requests)), strict=True
        ):
            request.start_async([part], share_inputs=True)
        for request in self._requests:
            request.wait()
        return {"0": np.concatenate([x.get_output_tensor().data for x in self._requests])}


def throughput(folder: Path) -> str:
    for batch in (BATCH, BATCH // 2):
        onnx.save(network("AlexNet", batch), folder / f"{batch}.onnx")
    whole, rows = folder / f"{BATCH}.onnx", []
    for threads in (1, 2):
        ours = layoutc.load(folder / "alexnet.so", threads=threads)
        engines: dict[str, Engine] = {"layoutc": ours, "OpenVINO": OpenVino(whole, threads)}
        if threads == 2:
            engines["streams"] = OpenVinoStreams(folder / f"{BATCH // 2}.onnx", threads)
        inputs = sample_inputs(ours, BATCH)
        expected = OnnxRuntime(whole).run(inputs)
        if not all(error_of(x, inputs, expected) <= TOLERANCE for x in engines.values()):
            sys.exit("AlexNet gives wrong results")
        own, *others = (BATCH * 1e3 / x for x in median_times(engines, inputs, threads).values())
        figures = [f"{rate:.0f}" for rate in (own, *others)] + [""] * (threads == 1)
        rows.append([str(threads), *figures, f"**{own / max(others):.2f}×**"])
    return report.table(["Threads", "layoutc", "OpenVINO", "OpenVINO, two streams", "Ratio"], rows)


class SlowSource:
    def __init__(self, images: Any, seconds: float) -> None:
        self._images, self._seconds = images, seconds

    def __len__(self) -> int:
        return BATCH * _WAITING_BATCHES

    def __getitem__(self, rows: slice) -> Any:
        time.sleep(self._seconds)
        return self._images


def waiting(folder: Path) -> str:
    model = layoutc.load(folder / "alexnet.so")
    ((name, images),) = sample_inputs(model, BATCH).items()
    computing = float(np.median(time_runs(lambda: model.run({name: images}), 2))) / 1e3
    batches, started = (
        layoutc.batches(SlowSource(images, computing / 2), BATCH),
        time.perf_counter(),
    )
    for x, _ in batches:
        model.run({name: x})
    total, counts = time.perf_counter() - started, batches.statistics
    return (
        f"With a source that takes {counts.fetch_seconds / (total - counts.wait_seconds):.0%} as "
        f"long to fetch as the model to compute, waiting after the first of {counts.batches} "
        f"batches is {(counts.wait_seconds - counts.first_wait_seconds) / total:.3%} of the run.\n"
    )


def _large_sources(folder: Path) -> Iterator[Path]:
    count = -(-10 * _BUDGET_MB * 10**6 // (4 * int(np.prod(SHAPE))))
    np.save(folder / "large.npy", np.broadcast_to(np.float32(1), (count, *SHAPE)))
    yield folder / "large.npy"
    record = Datum(channels=3, height=224, width=224, data=bytes(np.ones(SHAPE, np.uint8)))
    database = needing("lmdb", "This").open(str(folder / "lmdb"), map_size=1 << 32)
    with database, database.begin(write=True) as transaction:
        for at in range(4 * count):
            transaction.put(b"%08d" % at, record.SerializeToString())
    yield folder / "lmdb"


def memory(folder: Path) -> str:
    library, rows = folder / "squeezenet.so", []
    layoutc.compile(network("SqueezeNet"), output=library)
    np.save(folder / "one.npy", np.ones((1, *SHAPE), np.float32))
    _, alone = command_cost("run", library, "--input", folder / "one.npy")
    for source in _large_sources(folder):
        options = f"--prefetch-mb={_BUDGET_MB}", f"--batch={_MEMORY_BATCH}"
        _, peak = command_cost("run", library, "--input", source, "-o", folder / "y.npy", *options)
        size = (source / "data.mdb" if source.is_dir() else source).stat().st_size / 1e6
        kind = "LMDB" if source.is_dir() else "`.npy`"
        rows.append([kind, f"{size:,.0f}", str(_BUDGET_MB), f"{peak - alone:.0f}"])
    return report.table(["Source", "Its size, MB", "Budget, MB", "Peak over one image's, MB"], rows)


def scaling(folder: Path) -> str:
    arguments = "bench", str(folder / "alexnet.so"), "--scaling", "--seconds=15", "--json"
    result = json.loads(subprocess.check_output([sys.executable, "-m", "layoutc", *arguments]))
    last = result["points"][-1]
    return (
        f"`bench --scaling` gives a speed-up of {last['speed_up']:.2f} on {last['workers']} "
        f"threads, and a parallel fraction of {result['parallel_fraction']:.2f}.\n"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        layoutc.compile(network("AlexNet"), batch=[1, BATCH], output=folder / "alexnet.so")
        for measure in (throughput, waiting, scaling, memory):
            print(text := measure(folder), flush=True)
            report.replace_section(measure.__name__.replace("scaling", "amdahl"), text)


if __name__ == "__main__":
    main()
