"""Running text as a source of batches."""

import numpy as np
import pytest

import layoutc

CLEAN = "the cat sat\nthe dog sat on the cat\n"


def written(folder, content):
    (path := folder / "text.txt").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return path


def words_of(text, rows):
    return [" ".join(text.vocabulary[at] for at in row) for row in rows]


@pytest.mark.parametrize(
    "content",
    [CLEAN, "\ufeffthe\tcat  sat \r\n\r\n the dog sat on\u00a0the cat", CLEAN.replace("\n", "\r")],
)
def test_rows_go_on_from_batch_to_batch(tmp_path, content):
    text = layoutc.Text(written(tmp_path, content), steps=2)
    assert (len(text), text.vocabulary) == (11, ["the", "cat", "sat", "</s>", "dog", "on", "<unk>"])
    assert [(words_of(text, x), words_of(text, y)) for x, y in layoutc.batches(text, 2)] == [
        (["the cat", "the dog"], ["cat sat", "dog sat"]),
        (["sat </s>", "sat on"], ["</s> the", "on the"]),
    ]


def test_ranks_take_the_rows_of_one_large_batch(tmp_path):
    text = layoutc.Text([written(tmp_path, CLEAN * 5)] * 2, steps=3)
    whole = np.stack([x for x, _ in layoutc.batches(text, 6)])
    for rank in range(3):
        own = np.stack([x for x, _ in layoutc.batches(text, 2, rank=rank, ranks=3)])
        assert np.array_equal(own, whole[:, rank::3])


def test_words_outside_the_vocabulary_are_one_by_their_count(tmp_path):
    text = layoutc.Text(path := written(tmp_path, CLEAN), steps=5, vocabulary=3)
    assert text.vocabulary == ["<unk>", "the", "cat"]
    other = layoutc.Text(path, steps=5, vocabulary=["dog", "<unk>"])
    assert next(iter(layoutc.batches(other, 1)))[1].tolist() == [[1, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("content", "options", "phrase"),
    [
        ("caf\xe9".encode("latin-1"), {}, "not UTF-8"),
        ("", {}, "has 0 words"),
        (CLEAN, {"steps": 6}, "2 rows of 6 need more"),
        (CLEAN, {"steps": 0}, "steps must be"),
        (CLEAN, {"vocabulary": ["the"]}, "with <unk>"),
        (CLEAN, {"vocabulary": "words.txt"}, "a list of distinct words"),
        (CLEAN, {"vocabulary": 1}, "at least 2"),
    ],
)
def test_a_wrong_text(tmp_path, content, options, phrase):
    with pytest.raises(layoutc.LayoutcError, match=phrase):
        layoutc.batches(layoutc.Text(written(tmp_path, content), **{"steps": 2} | options), 2)
