"""What a node takes to compute in shards, and a tensor to be copied into other shards."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from layoutc.codegen import Target
from layoutc.data.devices import CPU
from layoutc.ir import Builder, Node, Op, TensorType, Value
from layoutc.ir.graph import inputs_needed_for
from layoutc.passes.selection import Choices
from layoutc.placement.partition import CALLER
from layoutc.placement.sharding import Sharding, op_for_shard, operand_shardings, types_for_shard

_CPU_HERTZ, _GPU_HERTZ = 3e9, 1.4e9
_LINK_BYTES_PER_SECOND, _COPY_SECONDS = 12e9, 2e-5  # PCIe, from pageable memory
_IMPOSSIBLE = 1e6  # seconds, for a node that a device has no kernel for


@dataclass(frozen=True)
class CostModel:
    """Estimated seconds. In training, a gradient takes twice the work and the same copies again."""

    cpu: Target
    gpu: Target
    state: Collection[str] = ()  # the weights, if it trains
    threads: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))

    def computing(self, node: Node, sharding: Sharding) -> float:
        """The time of the slowest device, by the costs of its own kernels."""
        operands = operand_shardings(node, sharding)
        assert operands is not None
        busy = defaultdict[str, float](float)
        for at, shard in enumerate(sharding.shards):
            op, types = op_for_shard(node, sharding, shard), types_for_shard(node, operands, at)
            busy[shard.device] += self._seconds(_resized(node, op, types), shard.device)
        return max(busy.values()) * (3 if self.state else 1)

    def copying(self, value: Value, given: Sharding, needed: Sharding) -> float:
        """Each device sends one copy after another."""
        sending = defaultdict[str, float](float)
        for source, target in itertools.product(given.shards, dict.fromkeys(needed.shards)):
            share = source.share * target.share
            if given.axis is not None and given.axis == needed.axis:
                share = min(source.stop, target.stop) - max(source.start, target.start)
            is_on_host = {source.device, target.device} <= {CPU, CALLER}
            if share > 0 and source.device != target.device and not is_on_host:
                nbytes = float(share) * value.type.nbytes
                sending[source.device] += _COPY_SECONDS + nbytes / _LINK_BYTES_PER_SECOND
        return max(sending.values(), default=0) * (2 if self.state else 1)

    def feeding(self, value: Value, needed: Sharding) -> float:
        """For what is prepared from the caller's inputs or from weights. Constants are in place."""
        names = inputs_needed_for([value])
        if any(name not in self.state for name in names):
            return self.copying(value, Sharding.whole(CALLER), needed) if value.type.size > 1 else 0
        if not names or needed.is_partition:
            return 0
        return self.copying(value, Sharding.whole(needed.devices[0]), needed)

    def _seconds(self, node: Node, device: str) -> float:
        target = self.cpu if device == CPU else self.gpu
        hertz = _CPU_HERTZ * self.threads if device == CPU else _GPU_HERTZ
        costs = [x.cost for x in target.kernels.candidates(node, Choices()) if not x.needs_pin]
        return min(costs) / hertz if costs else _IMPOSSIBLE


def _resized(node: Node, op: Op, types: Sequence[TensorType]) -> Node:
    """Constants stay so, since some kernels take no other weights."""
    builder, inputs = Builder(), []
    for position, (value, type) in enumerate(zip(node.inputs, types, strict=True)):
        if value.constant is None:
            inputs.append(builder.input(str(position), type.shape, type.dtype))
        else:
            inputs.append(builder.constant(value.constant[tuple(map(slice, type.shape))]))
    return builder.node(op, inputs)
