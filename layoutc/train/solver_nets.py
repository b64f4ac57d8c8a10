"""The nets of a Caffe solver as graphs, with their data and their first weights."""

from collections.abc import Sequence

from layoutc.frontends.caffe.training.blobs import Blobs
from layoutc.frontends.caffe.training.importer import import_phase, layers_of
from layoutc.insight.devices import DeviceReport
from layoutc.train.communicator import Communicator
from layoutc.train.entry_points import EntryPoints, Nets
from layoutc.train.feeds import Feed
from layoutc.train.resources import Resources
from layoutc.train.settings import rule_of
from layoutc.train.solver_file import SolverFile


class SolverNets:
    """One rank's. Layers that none of the `files` has weights for get their fillers."""

    def __init__(
        self, file: SolverFile, files: Sequence[str], seed: int, comm: Communicator
    ) -> None:
        self.layers = layers_of(file.training, "TRAIN")
        tests = [layers_of(net, "TEST") for net in file.tests]
        self.feed = Feed(self.layers, True, seed, comm.rank, comm.size)
        self.test_feeds = [Feed(layers, False, seed) for layers in tests]
        self.blobs = blobs = Blobs(self.layers, files, seed)
        self.nets = Nets(
            import_phase(self.layers, "TRAIN", blobs, self.feed.shapes),
            [
                import_phase(layers, "TEST", blobs, self.test_feeds[at].shapes, at)
                for at, layers in enumerate(tests)
            ],
            blobs.parameters,
        )


def explain_solver(file: SolverFile, resources: Resources) -> DeviceReport:
    rule, own = rule_of(file.settings, str(file.path)), SolverNets(file, [], 0, Communicator())
    return EntryPoints(own.nets, rule, resources).report()
