"""What a write replaces, and what a killed one leaves."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import layoutc
from layoutc.atomic import replacing
from layoutc.extend import STANDARD

WRITER = """
import sys
from pathlib import Path
from layoutc.atomic import replacing
with replacing(Path(sys.argv[1])) as draft:
    draft.write_text("slow")
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def halfway_through_writing(path):
    command = [sys.executable, "-c", WRITER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def write(path):
    with replacing(path) as draft:
        draft.write_text("quick")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def make_old(folder):
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (0, time.time() - 2 * 24 * 60 * 60))


@pytest.mark.parametrize("content", [b"int mine(void);\n", b"", b"\xff\xfe/\0*\0"])
@pytest.mark.parametrize("library", ["mine.so", "mine.a"])
def test_a_header_that_the_user_wrote_is_kept(cli, built, tmp_path, library, content):
    (tmp_path / "mine.h").write_bytes(content)
    done = cli("compile", built / "net.onnx", "-o", library, cwd=tmp_path)
    assert done.returncode == 2
    assert "would replace mine.h, which layoutc did not write" in done.stderr
    assert names(tmp_path) == ["mine.h"]
    assert (tmp_path / "mine.h").read_bytes() == content


def test_a_header_that_appears_during_the_compile_is_kept(built, tmp_path):
    def writing_a_header(graph):
        (tmp_path / "mine.h").write_text("int mine(void);\n")
        return graph

    pipeline = STANDARD.then(writing_a_header)
    with pytest.raises(layoutc.LayoutcError, match="layoutc did not write"):
        layoutc.compile(built / "net.onnx", output=tmp_path / "mine.so", pipeline=pipeline)
    assert names(tmp_path) == ["mine.h"]


def test_our_own_header_is_replaced(built, tmp_path):
    shutil.copy(built / "net.h", tmp_path / "mine.h")
    layoutc.compile(built / "net.onnx", output=tmp_path / "mine.so")
    assert "mine_run(" in (tmp_path / "mine.h").read_text()


@pytest.mark.parametrize("next_write", ["compile", "file"])
def test_the_next_write_clears_what_a_killed_one_left(built, tmp_path, next_write):
    with halfway_through_writing(tmp_path / "snapshot") as process:
        process.kill()
    assert len(names(tmp_path)) == 1
    if next_write == "compile":
        layoutc.compile(built / "net.onnx", output=tmp_path / "net.so")
    else:
        write(tmp_path / "net.so")
    assert set(names(tmp_path)) <= {"net.h", "net.so"}


@pytest.mark.sweep
def test_a_killed_compile_is_cleared_too(built, tmp_path):
    command = [sys.executable, "-m", "layoutc", "compile", built / "net.onnx"]
    killer = os.environ | {"CC": "sh -c 'kill -KILL $PPID'"}
    assert subprocess.run(command, cwd=tmp_path, env=killer).returncode == -9
    assert len(names(tmp_path)) == 1
    write(tmp_path / "other")
    assert names(tmp_path) == ["other"]


def test_a_living_writer_is_left_alone_however_slow(tmp_path):
    with halfway_through_writing(tmp_path / "slow") as process:
        make_old(tmp_path)
        write(tmp_path / "quick")
    assert process.returncode == 0
    assert names(tmp_path) == ["quick", "slow"]


def test_so_is_another_write_of_this_process(tmp_path):
    with replacing(tmp_path / "outer") as draft:
        draft.write_text("outer")
        write(tmp_path / "first")
        write(tmp_path / "second")
    assert names(tmp_path) == ["first", "outer", "second"]


@pytest.mark.parametrize("files", [{"draft": "no lock"}, {"lock": "of another machine"}])
def test_a_folder_whose_writer_cannot_be_seen_goes_only_when_it_is_stale(tmp_path, files):
    for folder in (".layoutc-k3x_9abc", ".layoutc-notes"):
        (tmp_path / folder).mkdir()
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text)
    write(tmp_path / "out")
    assert len(names(tmp_path)) == 3
    make_old(tmp_path)
    write(tmp_path / "out")
    assert names(tmp_path) == [".layoutc-notes", "out"]
