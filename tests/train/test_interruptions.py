"""Checkpoints, signals, divergence, and several ranks."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bench.lenet import MPIEXEC
from tests.support import assert_matches
from tests.train import solvers
from tests.train.solvers import LINEAR, RANDOM, data, dense, layer, weights

TRAIN = [sys.executable, "-m", "layoutc", "train", "solver.prototxt", "--threads=1"]
STORED = Path(__file__).with_name("format_1.solverstate")


def on_ranks(ranks, sync, *options):
    return [MPIEXEC, "-n", str(ranks), *TRAIN, "--sync", sync, *options]


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def started(command, folder):
    """The process, once it has written a checkpoint."""
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while not list(folder.glob("*.solverstate")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


def latest(folder):
    return max(folder.glob("*.solverstate"), key=lambda path: int(path.stem.rpartition("_")[2]))


def long_run(folder, iterations=10**6, **settings):
    settings = {
        "type": "Adam",
        "momentum": 0.9,
        "base_lr": 0.01,
        "snapshot": 8,
        "iter_size": 2,
    } | settings
    return solvers.write(
        folder, RANDOM, max_iter=iterations, test_iter=3, test_interval=16, **settings
    )


def assert_resumes_exactly(folder, command):
    end = int((checkpoint := latest(folder)).stem.rpartition("_")[2]) + 13
    run([*command, "--snapshot", checkpoint], long_run(folder, end))
    run(command, unbroken := long_run(folder / "unbroken", end))
    for suffix in ("caffemodel", "solverstate"):
        name = f"solver_iter_{end}.{suffix}"
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes()


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGKILL, marks=pytest.mark.sweep), signal.SIGINT]
)
def test_a_stopped_run_resumes_bit_for_bit(tmp_path, number):
    process = started(TRAIN, long_run(tmp_path))
    process.send_signal(number)
    said, _ = process.communicate()
    if number == signal.SIGINT:
        assert process.returncode == 130
        assert said.endswith(f"--snapshot {latest(tmp_path).name}\n")
    assert_resumes_exactly(tmp_path, TRAIN)


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [x for child in map(int, children) for x in (child, *descendants(child))]


@pytest.mark.parametrize(
    "options",
    [
        ("allreduce",),
        pytest.param(("bmuf", "--block-size=32", "--nesterov"), marks=pytest.mark.sweep),
    ],
)
def test_a_job_ends_when_a_rank_dies_and_resumes(tmp_path, options):
    process = started(command := on_ranks(2, *options), long_run(tmp_path))
    os.kill(descendants(process.pid)[-1], signal.SIGKILL)
    process.communicate(timeout=60)
    assert process.returncode
    assert_resumes_exactly(tmp_path, command)


def test_an_error_on_one_rank_ends_all(tmp_path):
    solvers.write(tmp_path, LINEAR, max_iter=1000)
    records = [*map(solvers.raw, solvers.IMAGES[:13], solvers.LABELS), b"\xff"]
    solvers.write_lmdb(tmp_path / "lmdb", records)
    done = subprocess.run(
        on_ranks(2, "bmuf"), cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert done.returncode
    assert "error on rank 1: cannot read record 13" in done.stderr


def test_allreduce_equals_one_larger_batch(tmp_path):
    solvers.write(tmp_path, LINEAR, max_iter=5)
    expected = solvers.seeded_start(tmp_path)
    for step in range(5):
        for name, gradient in solvers.linear_gradients(
            expected, (8 * step + np.arange(8)) % 22
        ).items():
            expected[name] -= 0.1 * gradient
    run(on_ranks(2, "allreduce", "--weights=start.caffemodel"), tmp_path)
    assert_matches(weights(tmp_path / "solver_iter_5.caffemodel"), expected)


@pytest.mark.parametrize(
    ("options", "eta", "zeta"),
    [
        pytest.param([], 2 / 3, 1, marks=pytest.mark.sweep),
        (
            ["--nesterov", "--keep-momentum", "--block-time-constant=48", "--block-lr=0.8"],
            np.exp(-0.5),
            0.8,
        ),
    ],
)
def test_block_momentum_follows_the_formula_on_unequal_shares(tmp_path, options, eta, zeta):
    """Of 19 iterations, three ranks take 7, 6 and 6, from shards of 8, 7 and 7 rows."""
    solvers.write(tmp_path, LINEAR, max_iter=19, momentum=0.5, lr_policy="exp", gamma=0.9)
    common = solvers.seeded_start(tmp_path)
    filtered, velocities = dict.fromkeys(common, 0), [dict.fromkeys(common, 0) for _ in range(3)]
    for blocks in ([range(2)] * 3, [range(2, 4)] * 3, [range(4, 7), range(4, 6), range(4, 6)]):
        summed = dict.fromkeys(common, 0)
        for rank, (steps, velocity) in enumerate(zip(blocks, velocities, strict=True)):
            own, shard = dict(common), np.arange(rank, 22, 3)
            for step in steps:
                rows = shard[(4 * step + np.arange(4)) % len(shard)]
                for name, gradient in solvers.linear_gradients(own, rows).items():
                    velocity[name] = 0.5 * velocity[name] + 0.1 * 0.9 ** (3 * step) * gradient
                    own[name] = own[name] - velocity[name]
            summed = {name: summed[name] + common[name] - own[name] for name in common}
            velocity.update({} if options else dict.fromkeys(common, 0))
        filtered = {name: eta * filtered[name] + (1 - eta) * zeta * summed[name] for name in common}
        common = {
            name: common[name] - filtered[name] * (1 + eta * bool(options)) for name in common
        }
    done = run(
        on_ranks(3, "bmuf", "--weights=start.caffemodel", "--block-size=24", *options), tmp_path
    )
    assert "of the time in communication" in done.stdout
    assert_matches(weights(tmp_path / "solver_iter_19.caffemodel"), common)


@pytest.mark.sweep
def test_block_momentum_averages_statistics_and_warns_of_a_high_gain(tmp_path):
    net = data() + layer("BatchNorm", "bn", "data") + dense("fc", "bn") + solvers.LOSS
    done = run(on_ranks(2, "bmuf", "--block-momentum=0"), solvers.write(tmp_path, net, max_iter=2))
    assert done.stderr.count("may diverge") == 1
    own = weights(tmp_path / "solver_iter_2.caffemodel")
    assert_matches(
        {"mean": own["bn/0"]}, {"mean": (solvers.IMAGES[:8].mean((0, 2, 3)) - 128) / 128}
    )
    assert own["bn/2"] == 1


@pytest.mark.sweep
def test_block_momentum_resumes_only_with_its_settings(tmp_path):
    run(on_ranks(2, "bmuf", "--nesterov"), solvers.write(tmp_path, LINEAR, max_iter=2))
    command = on_ranks(2, "bmuf", "--snapshot", latest(tmp_path))
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert "--nesterov True, and this run has False" in done.stderr


def test_a_loss_that_is_not_finite_keeps_the_last_good_snapshot(cli, tmp_path):
    net = data() + dense("fc", "data", 1) + layer("EuclideanLoss", "loss", "fc label")
    done = cli(
        "train",
        "solver.prototxt",
        cwd=solvers.write(tmp_path, net, base_lr=100, max_iter=99, snapshot=2),
    )
    assert done.returncode == 1
    assert f"The last good snapshot is {latest(tmp_path).name}" in done.stderr
    assert all(
        np.isfinite(x).all()
        for path in tmp_path.glob("*.caffemodel")
        for x in weights(path).values()
    )


def test_a_checkpoint_of_format_1_resumes(cli, tmp_path):
    """It is of three iterations of this solver."""
    for folder, options in ((tmp_path / "a", []), (tmp_path / "b", ["--snapshot", STORED])):
        cli(
            "train",
            "solver.prototxt",
            *options,
            cwd=solvers.write(folder, LINEAR, max_iter=5, momentum=0.9),
        )
    assert_matches(*(weights(tmp_path / name / "solver_iter_5.caffemodel") for name in "ab"))


@pytest.mark.parametrize(
    ("net", "settings", "content", "phrase"),
    [
        (LINEAR, {}, lambda x: x[:-50], "damaged"),
        (LINEAR, {}, lambda x: x[:400] + b"flip" + x[404:], "damaged"),
        (LINEAR, {"type": "Adam"}, bytes, "solver type SGD, and this run has Adam"),
        (LINEAR.replace("num_output: 3", "num_output: 4"), {}, bytes, "of another net"),
    ],
)
def test_a_checkpoint_that_does_not_fit(cli, tmp_path, net, settings, content, phrase):
    (solvers.write(tmp_path, net, **settings) / "saved").write_bytes(content(STORED.read_bytes()))
    assert phrase in cli("train", "solver.prototxt", "--snapshot=saved", cwd=tmp_path).stderr


def test_ranks_need_a_sync(cli, tmp_path):
    assert "need --sync" in cli("train", "solver.prototxt", PMI_SIZE="2").stderr
