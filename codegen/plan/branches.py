"""Keeping the buffers of independent branches apart, so that sharing memory does not order them.

A buffer that is dead in the order of the program may still be in use when a node of another branch
starts. So it is kept until every node that could take its place follows all its users anyway.
"""

from collections.abc import Sequence

from layoutc.codegen.plan.arena import Lifetime
from layoutc.codegen.plan.dependencies import Dependencies, MemoryAccess
from layoutc.ir.sizes import highest

# A node is kept apart from so many that come after it. An Inception block has fewer.
_REACH = 32
# What that may add to the peak of live memory. Kernels on large tensors fill a GPU by themselves.
_SPARE_SHARE, _SPARE_BYTES = 0.25, 16 << 20


def keep_branches_apart(
    buffers: Sequence[Lifetime], nodes: Sequence[Sequence[MemoryAccess]]
) -> None:
    """Prolongs the buffers, smallest first. The nodes' accesses name them as their memory."""
    dependencies = Dependencies()
    for accesses in nodes:
        dependencies.add(accesses)
    takes_room = [any(x.writes and isinstance(x.memory, Lifetime) for x in own) for own in nodes]

    nbytes, live = {x: max(highest(x.nbytes), 0) for x in buffers}, [0] * len(nodes)
    for buffer in buffers:
        for time in range(buffer.first, buffer.last + 1):
            live[time] += nbytes[buffer]
    peak = max(live, default=0)
    budget = peak + max(_SPARE_SHARE * peak, _SPARE_BYTES)

    for buffer in sorted(buffers, key=nbytes.__getitem__):
        users, death = dependencies.users[buffer], buffer.last
        for time in range(death + 1, min(death + 1 + _REACH, len(nodes))):
            if live[time] + nbytes[buffer] > budget:
                break
            if takes_room[time] and users & ~dependencies.ancestors[time]:
                buffer.last = time
        for time in range(death + 1, buffer.last + 1):
            live[time] += nbytes[buffer]
