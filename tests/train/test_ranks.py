"""`Trainer` on two ranks: through the host, and by a stand-in for NCCL."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import layoutc
from bench.lenet import MPIEXEC
from tests import standin
from tests.support import assert_matches
from tests.train.on_ranks import BATCH, STEPS, WORDS, batches_for, model, trainer_of
from tests.train.test_trainer import initializers

ROOT = Path(__file__).parents[2]


def on_two_ranks(folder, environment=(), **options):
    """What they learn, and what they report. They also resume a checkpoint."""
    script = "-m", "tests.train.on_ranks", folder, json.dumps(options)
    command, env = [MPIEXEC, "-n", "2", sys.executable, *script], os.environ | dict(environment)
    subprocess.run(command, cwd=ROOT, env=env, check=True, timeout=300)
    assert (folder / "resumed").read_bytes() == (folder / "unbroken").read_bytes()
    first, second = (json.loads((folder / f"rank{at}.json").read_text()) for at in (0, 1))
    assert first == second
    return initializers(onnx.load(folder / "model.onnx")), first


def assert_as_alone(folder, learned, results, **options):
    trainer = trainer_of(BATCH, **options)
    trainer.fit(batches := batches_for(trainer, BATCH), STEPS)
    trainer.save(folder / "alone.onnx")
    assert_matches(learned, initializers(onnx.load(folder / "alone.onnx")))
    assert results.pop("sent") < WORDS * 8 / 10, "the embedding's rows, and not its table"
    assert results == pytest.approx(trainer.evaluate(batches), 1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"type": "SGD", "momentum": 0.9, "iter_size": 2}, marks=pytest.mark.sweep)],
)
def test_allreduce_learns_what_one_process_does_of_both_batches(tmp_path, options):
    assert_as_alone(tmp_path, *on_two_ranks(tmp_path, sync="allreduce", **options), **options)


@pytest.mark.sweep
def test_bmuf_with_blocks_of_one_step_averages_plain_sgd(tmp_path):
    options = {"type": "SGD", "clip_gradients": -1}
    blocks = {"sync": "bmuf", "block_size": BATCH, "block_momentum": 0, "block_lr": 0.5}
    assert_as_alone(tmp_path, *on_two_ranks(tmp_path, **blocks, **options), **options)


@pytest.mark.sweep
def test_bmuf_resumes_with_each_rank_s_own_history(tmp_path):
    learned, _ = on_two_ranks(tmp_path, sync="bmuf", block_size=2 * BATCH, nesterov=True)
    assert all((x != initializers(model())[name]).any() for name, x in learned.items())


@pytest.mark.parametrize("gpus", [2, pytest.param(1, marks=pytest.mark.sweep)])
def test_nccl_serves_ranks_with_a_gpu_each_while_the_backward_pass_runs(tmp_path, gpus):
    standin.build_nccl(tmp_path)
    environment = {"LD_LIBRARY_PATH": str(tmp_path), "STANDIN_NCCL_FOLDER": str(tmp_path)}
    options = {"sync": "allreduce", "target": "cuda:sm_80", "gpus": gpus}
    assert_as_alone(tmp_path, *on_two_ranks(tmp_path, environment, **options))
    if gpus == 1:
        assert not (tmp_path / "log0").exists()
        return
    calls, sizes, launches = zip(
        *map(str.split, (tmp_path / "log0").read_text().splitlines()[:6]), strict=True
    )
    assert calls == ("allreduce",) * 2 + ("broadcast",) * 4
    assert sizes == ("96", "256", "64", "64", "16", "16")
    assert int(launches[0]) < int(launches[1]), "kernels run between one collective and the next"


@pytest.mark.sweep
def test_an_error_on_one_rank_ends_them_all():
    script = """if True:
        from tests.train.on_ranks import trainer_of
        trainer = trainer_of(2, sync="allreduce")
        trainer.step([0, 999 * trainer.rank], [0, 0])
    """
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode
    assert "x holds 999" in done.stderr


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"sync": "ring"}, "sync is allreduce or bmuf"),
        ({"block_size": 8}, "need --sync bmuf"),
        ({"sync": "bmuf", "block_momentum": 1}, "below 1"),
        ({"precision": "bf16"}, "needs tensor cores"),
        ({"precision": "int8", "target": "cuda"}, "precision is one of"),
    ],
)
def test_a_wrong_call(options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        trainer_of(2, **options)
