"""From a net in V2 syntax to the graph of its TEST phase."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from layoutc.building.network import Network
from layoutc.errors import ModelError, UsageError
from layoutc.frontends.caffe import feeds, unknown_fields
from layoutc.frontends.caffe.layer import CONVERTERS, CaffeLayer
from layoutc.frontends.caffe.phases import takes_part
from layoutc.frontends.caffe.weights import RandomWeights, Weights
from layoutc.frontends.caffe.wiring import Top, Wiring
from layoutc.frontends.dimensions import Declared
from layoutc.frontends.interface import Interface, refuse_unread
from layoutc.ir import DType, Graph, InvalidIR, Value, require
from layoutc.ir.sizes import Undecided
from layoutc.protos import Proto

L = TypeVar("L", bound=CaffeLayer)

_LAYERS_LISTED = 5
_REASONS = {"Filter": " (the shape of its result depends on the data)"}


def import_net(proto: Proto, weights: Weights, interface: Interface) -> Graph:
    unknown_fields.refuse_unknown_structure(proto)
    wiring = Wiring.of(_test_layers(proto))
    fed = {at for at, layer in enumerate(wiring.layers) if feeds.is_feed(layer, proto)}
    wanted = wiring.named(interface.outputs) or _own_outputs(wiring, fed)
    wiring = wiring.cut_at(wiring.named(interface.inputs))
    if not wanted:
        raise ModelError(f"{proto.found_at} has no layer that computes an output in the TEST phase")
    computed = [at for at in wiring.needed_for(wanted) if at not in fed]
    _refuse_unsupported(wiring, computed, wanted)
    declarations = [layer for layer in wiring.layers if layer.type == "Input"]
    unknown_fields.refuse_unknown_settings(declarations + [wiring.layers[at] for at in computed])

    net = Network()
    read = set(wanted).union(*(wiring.bottoms[at] for at in computed))
    refuse_unread([wiring.name(top) for top in wiring.cut if top not in read])
    values = _add_inputs(net, wiring, _declared(proto, wiring, fed, interface), read, interface)
    for at in computed:
        bottoms = [values[top] for top in wiring.bottoms[at]]
        layer = CaffeLayer(net, wiring.layers[at], bottoms, weights)
        tops = converted(layer, CONVERTERS[layer.proto.type])
        for position, value in enumerate(tops):
            values.setdefault(Top(at, position), value)  # a top that is cut is an input already
    unknown_fields.warn_of_unknown_fields(proto)
    return net.finish({wiring.name(top): values[top] for top in wanted}).pruned()


def _test_layers(proto: Proto) -> list[Proto]:
    layers = [layer for layer in proto.layer if takes_part(layer, "TEST", proto.state)]
    # Where a stage or a snapshot leaves the phase without its data layer, any other names the
    # inputs as well.
    written = {top for layer in layers for top in layer.top if top not in layer.bottom}
    unwritten = {name for layer in layers for name in layer.bottom} - written
    for layer in proto.layer:
        tops = set(layer.top)
        if feeds.is_feed(layer, proto) and tops & unwritten and not tops & written:
            layers.insert(0, layer)
            written |= tops
    return layers


def _own_outputs(wiring: Wiring, fed: set[int]) -> list[Top]:
    """The tops that nothing reads, with each loss or accuracy replaced by what it judges."""
    judges = {at: count for at, layer in enumerate(wiring.layers) if (count := _judged(layer))}
    tops = wiring.unread().union(*(wiring.bottoms[at][:count] for at, count in judges.items()))
    return sorted(top for top in tops if top.layer not in judges and top.layer not in fed)


def _judged(layer: Proto) -> int:
    """How many of a layer's first bottoms are predictions that it scores or saves."""
    if layer.type == "ContrastiveLoss":
        return 2
    return int(layer.type.endswith("Loss") or layer.type in ("Accuracy", "HDF5Output"))


def _refuse_unsupported(wiring: Wiring, computed: Sequence[int], wanted: Sequence[Top]) -> None:
    unsupported = [at for at in computed if wiring.layers[at].type not in CONVERTERS]
    if not unsupported:
        return
    by_type = defaultdict(list)
    for at in unsupported:
        by_type[wiring.layers[at].type].append(repr(wiring.layers[at].name))
    lines = [f"{wiring.layers[unsupported[0]].found_at}: the model uses unsupported layers:"]
    for kind, names in by_type.items():
        more = f" and {len(names) - _LAYERS_LISTED} more" if len(names) > _LAYERS_LISTED else ""
        listed = ", ".join(names[:_LAYERS_LISTED])
        lines.append(f"  {kind or 'no type'}{_REASONS.get(kind, '')}: {listed}{more}")
    cut = ",".join(map(wiring.name, wiring.cut_before(unsupported, wanted))) or "BLOB,..."
    lines.append(f"Replace them, or cut the model before them with --outputs {cut}")
    if after := ",".join(map(wiring.name, wiring.cut_after(unsupported, wanted))):
        lines.append(f"To cut it after them, give --inputs {after} with a --shape for each")
    raise ModelError("\n".join(lines))


def _declared(
    proto: Proto, wiring: Wiring, fed: set[int], interface: Interface
) -> dict[Top, Declared]:
    """The tops that may be inputs: those that the net is cut at, and then the data layers'."""
    own = {
        Top(at, position): shape
        for at in sorted(fed)
        for position, shape in enumerate(feeds.declared_shapes(wiring.layers[at]))
    }
    inner = [top for top in wiring.cut if top not in own]
    head = interface.up_to([wiring.name(top) for top in inner])
    declared = dict.fromkeys(wiring.cut) | own
    for top in inner:
        if wiring.name(top) not in interface.shapes:
            declared[top] = _inner_shape(proto, replace(head, outputs=[wiring.name(top)]))
    return declared


def _inner_shape(proto: Proto, head: Interface) -> Declared:
    """Layers that are cut off need no weights. If they cannot be read, the shape is not known."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (value,) = import_net(proto, RandomWeights(), head).outputs.values()
    except ModelError:
        return None
    return value.shape


def _add_inputs(
    net: Network,
    wiring: Wiring,
    declared: Mapping[Top, Declared],
    read: set[Top],
    interface: Interface,
) -> dict[Top, Value]:
    """Only the tops that are read become inputs, so labels need no shape and no value."""
    inputs: dict[str, Top] = {}
    for top in (top for top in declared if top in read):
        if inputs.setdefault(name := wiring.name(top), top) != top:
            raise UsageError(
                f"blob {name!r} is read both before and after a layer writes it in place, "
                "so the net cannot be cut there"
            )
    sizes = {wiring.name(top): declared[top] for top in (*declared, *inputs.values())}
    values = {}
    for name, shape in interface.input_shapes(net, sizes, inputs).items():
        top = inputs[name]
        if top.position == 0:
            feeds.warn_of_preprocessing(wiring.layers[top.layer])
        if name in interface.constants:
            values[top] = net.expand(
                net.constant(interface.constant(name, shape, DType.f32)), shape
            )
        else:
            values[top] = net.input(name, shape)
    return values


def converted(layer: L, converter: Callable[[L], Value | Sequence[Value]]) -> Sequence[Value]:
    proto = layer.proto
    layer.net.sources = (proto.name or "".join(proto.top[:1]),)
    try:
        results = converter(layer)
        tops = [results] if isinstance(results, Value) else results
        require(len(tops) == len(proto.top), f"it has {len(tops)} top(s), not {len(proto.top)}")
        require(all(top.type.size != 0 for top in tops), "its result would be empty")
    except (InvalidIR, Undecided, ArithmeticError) as error:
        raise ModelError(f"{proto.found_at}: {proto.type} layer {proto.name!r}: {error}") from None
    return tops
