import itertools
import random

from layoutc.codegen.plan.arena import ALIGNMENT, Lifetime, pack


def test_buffers_that_live_together_never_overlap():
    rng = random.Random(0)
    starts = [rng.randrange(100) for _ in range(300)]
    buffers = [Lifetime(rng.randrange(1, 5000), at, at + rng.randrange(9)) for at in starts]
    offsets, total = pack(buffers)
    assert all(offsets[x] % ALIGNMENT == 0 and offsets[x] + x.nbytes <= total for x in buffers)
    for a, b in itertools.combinations(buffers, 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]


def test_a_chain_needs_two_buffers():
    _, total = pack([Lifetime(1024, step, step + 1) for step in range(50)])
    assert total == 2048
