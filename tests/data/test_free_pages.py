"""An LMDB may end before its last page, but only if the missing pages are free."""

import os
import struct

import lmdb
import numpy as np
import pytest

import layoutc
from layoutc.data import database
from layoutc.errors import DataError
from tests.data.sets import pictures, raw, write_lmdb
from tests.forking import assert_passes_in_child

SMALL, LARGE = pictures(30), pictures(5, 50, 60)  # in leaves, and on overflow pages


@pytest.fixture(params=[0, 1], ids=["0.9", "1.0"])
def writer(request, tmp_path):
    options = {"lib_version": request.param} if request.param else {}
    try:
        opened = lmdb.open(str(tmp_path), map_size=1 << 28, sync=False, **options)
    except (TypeError, lmdb.Error):
        if not options:
            raise
        pytest.skip("this lmdb does not write the format of 1.0")
    with opened:
        yield opened


def put(writer, images):
    with writer.begin(write=True) as writing:
        for at, image in enumerate(images):
            writing.put(b"%08d" % at, raw(image, at))


def put_and_delete(writer, count, pages_each=3):
    keys = [b"x%08d" % at for at in range(count)]
    with writer.begin(write=True) as writing:
        for key in keys:
            writing.put(key, bytes(pages_each * writer.stat()["psize"] - 100))
        for key in keys:
            writing.delete(key)


def with_short_free_list(writer, images):
    for _ in range(3):  # LMDB leaves pages unwritten only once it reuses old ones
        put(writer, images)
    put_and_delete(writer, 10)


def with_overflowing_free_list(writer, images):
    for _ in range(3):
        put(writer, images)
    put_and_delete(writer, 1, pages_each=1200)


def with_branching_free_list(writer, images):
    put_and_delete(writer, 1, pages_each=1000)  # room for what follows, away from the end
    for _ in range(3):
        put(writer, images)
    with writer.begin():  # a reader keeps each transaction's freed pages in a list of their own
        for _ in range(80):
            put(writer, images[:1])
        put_and_delete(writer, 1, pages_each=1200)


def finish(writer, folder):
    """Closes the database, which must end early, and gives its file and its size of page."""
    page_size, last_page = writer.stat()["psize"], writer.info()["last_pgno"]
    writer.close()
    file = folder / "data.mdb"
    assert file.stat().st_size <= last_page * page_size
    return file, page_size


def assert_reads_whole(source, images):
    ((rows, labels),) = layoutc.batches(source, len(images))
    np.testing.assert_array_equal(rows, images)
    np.testing.assert_array_equal(labels, range(len(images)))


def free_root(file, page_size):
    """Where the free list's root page starts, and the size of a page's header."""
    content = file.read_bytes()
    header = content.index(struct.pack("=I", 0xBEEFC0DE))
    metas = [struct.unpack_from("=64xQ56xQ", content, at + header) for at in (0, page_size)]
    return max(metas, key=lambda meta: meta[1])[0] * page_size, header


@pytest.mark.parametrize("images", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    "write", [with_short_free_list, with_overflowing_free_list, with_branching_free_list]
)
def test_a_database_whose_last_pages_were_never_written_reads_whole(
    writer, tmp_path, write, images
):
    write(writer, images)
    file, _ = finish(writer, tmp_path)
    assert_reads_whole(file, images)


@pytest.mark.parametrize("images", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("write", [with_short_free_list, with_overflowing_free_list])
def test_a_cut_at_any_page_is_refused_unless_nothing_is_lost(writer, tmp_path, write, images):
    write(writer, images)
    file, page_size = finish(writer, tmp_path)
    content = file.read_bytes()
    root, _ = free_root(file, page_size)
    step = page_size // 2

    def cut_everywhere():
        refused = []
        for size in range(2 * page_size, len(content) + 1, step):
            cut = tmp_path / f"{size}.mdb"
            cut.write_bytes(content[:size])
            try:
                assert_reads_whole(cut, images)
            except DataError as error:
                assert "is cut short" in str(error)
                refused.append(size)
        assert refused == list(range(2 * page_size, refused[-1] + 1, step))
        assert root < refused[-1] < len(content)

    assert_passes_in_child(cut_everywhere)  # so that SIGBUS fails this test alone


def test_a_cut_that_spares_the_free_list_but_not_a_record_is_refused(writer, tmp_path):
    for _ in range(3):
        put(writer, SMALL)
    put(writer, pictures(1, 300, 300))  # too long for any freed pages, so it goes at the end
    page_size = writer.stat()["psize"]
    writer.close()
    file = tmp_path / "data.mdb"
    size = file.stat().st_size - page_size
    assert free_root(file, page_size)[0] < size
    os.truncate(file, size)
    with pytest.raises(DataError, match="is cut short"):
        layoutc.batches(file, 1)


@pytest.mark.parametrize("pages", [0.01, 0.5, 1, 1.5])
def test_a_cut_in_the_header_pages_is_refused(writer, tmp_path, pages):
    with_short_free_list(writer, SMALL)
    file, page_size = finish(writer, tmp_path)
    os.truncate(file, int(pages * page_size))
    with pytest.raises(DataError, match="is cut short"):
        layoutc.batches(file, 1)


@pytest.mark.parametrize("damage", ["zeros", "ones", "circle"])
def test_a_damaged_free_list_vouches_for_nothing(writer, tmp_path, damage):
    with_branching_free_list(writer, SMALL)
    file, page_size = finish(writer, tmp_path)
    root, header = free_root(file, page_size)
    content = bytearray(file.read_bytes())
    assert struct.unpack_from("=H", content, root + header - 6) == (1,), "not a branch"
    if damage == "circle":
        (node,) = struct.unpack_from("=H", content, root + header)
        node += 0 if header == 16 else header
        struct.pack_into("=I", content, root + node, root // page_size)
    else:
        content[root : root + page_size] = (b"\0" if damage == "zeros" else b"\xff") * page_size
    file.write_bytes(content)
    with pytest.raises(DataError, match="is cut short"):
        layoutc.batches(file, 1)


def test_a_refused_file_opens_once_it_is_copied_again(tmp_path):
    file = write_lmdb(tmp_path, map(raw, SMALL, range(30))) / "data.mdb"
    content = file.read_bytes()
    os.truncate(file, len(content) - 1)
    with pytest.raises(DataError) as kept:
        layoutc.batches(file, 1)
    file.write_bytes(content)
    assert_reads_whole(file, SMALL)
    assert "is cut short" in str(kept.value)


def test_an_ordinary_database_opens_without_reading_its_free_list(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "lacks_only_free_pages", lambda *_: pytest.fail("it was read"))
    assert_reads_whole(write_lmdb(tmp_path, map(raw, SMALL, range(30))), SMALL)
