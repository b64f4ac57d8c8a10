"""Lists of images, as people and spreadsheets write them."""

import numpy as np
import pytest

import layoutc
from tests.data.sets import pictures, png
from tests.data.test_batches import whole

IMAGES = pictures(2)


def listing(folder, text, names=("a.png", "in/b c.png"), name="list.csv"):
    for file, image in zip(names, IMAGES, strict=True):
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_bytes(png(image))
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def assert_reads(path, labels):
    rows, read = whole(path)
    np.testing.assert_array_equal(rows, IMAGES)
    np.testing.assert_array_equal(read, labels)


@pytest.mark.parametrize("name", ["list.txt", "list.CSV", "list.tsv"])
@pytest.mark.parametrize(
    "text",
    [
        "a.png,1\nin/b c.png,20",
        "a.png, 1\nin/b c.png , 20\n",
        "a.png;1,0\nin/b c.png;20,00\n",
        "path\tlabel\na.png\t1\t\nin/b c.png\t20\t\n",
        "\ufeffsep=;\r\nfile;breed\r\na.png;1\r\n;\r\nin\\b c.png;20\r\n;\r\n",
        "My pictures,\n,\nfile,class\na.png,1.0\nin/b c.png,2.000000e+01\n",
        "# made in 2024\na.png 1 # a cat\n#gone.png 3\n# a.png,4\nin\\b c.png 20.0\n",
        '"a.png","1"\n"in/b c.png","20"\n',
        "\"a.png\" 1\r'in/b c.png' 20\r",
        ",Label,path,width\n0,1,a.png,12\n1,20,in/b c.png,12\n",
    ],
)
def test_a_labelled_list(tmp_path, text, name):
    assert_reads(listing(tmp_path, text, name=name), [1, 20])


@pytest.mark.parametrize("text", ['path\n"a.png"\n"in\\b c.png"\n', "a.png,\nin/b c.png,\n"])
def test_a_list_without_labels(tmp_path, text):
    assert_reads(listing(tmp_path, text), None)


@pytest.mark.parametrize(
    "odd", ["a, b.png", "a.png,1.png", "a;b.png", "#1.png", "a # b.png", "a\\b.png", '"a".png', "a"]
)
def test_a_path_is_first_taken_as_it_stands(tmp_path, odd):
    names = odd, "b.png"
    assert_reads(listing(tmp_path, f"{odd} 1\nb.png\t-1\n", names, "list.txt"), [1, -1])
    assert_reads(listing(tmp_path, f"{odd}\nb.png\n", names, "list.txt"), None)


def test_quoted_paths_hold_delimiters(tmp_path):
    names = 'a, "b"; c.png', "#2"
    assert_reads(listing(tmp_path, 'path,label\n"a, ""b""; c.png",1\n#2,2\n', names), [1, 2])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("a.png,1\n\na.png,cat", ":3: the label 'cat' is not a whole number"),
        ("a.png 1.5", ":1: the label '1.5' is not a whole number"),
        ("a.png 1e99", ":1: the label '1e99' is not a whole number"),
        ("a.png;1.000", ":1: the label 1.000 may be in thousands"),
        ("a.png,1,2", ":1: the label could be '1' or '2'"),
        ("id,path\n0,a.png", ":2: the label could be '0'"),
        ("a.png,1\nin/b c.png,", ":2: the list gives labels, but none for b c.png"),
        ("a.pgn,1\na.png,1", ":1: 'a.pgn,1' names no image"),
        ("a 0\na.png 1", ":1: 'a 0' names no image"),
        ("a.png,1\nTotal", ":2: 'Total' names no image"),
        ("C:\\photos\\a.png,1", ":1: .* is a place on Windows"),
        ("path,label\n", " names no image"),
        ("a.png,1\né.png,2".encode("cp1252"), ":2: this is not UTF-8"),
    ],
)
def test_a_doubtful_line_is_named(tmp_path, text, phrase):
    with pytest.raises(layoutc.LayoutcError, match=f"list.csv{phrase}"):
        whole(listing(tmp_path, text))
