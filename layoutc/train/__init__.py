"""Training: update rules, solvers, checkpoints, and several processes."""

from layoutc.train.trainer import Trainer

__all__ = ["Trainer"]
