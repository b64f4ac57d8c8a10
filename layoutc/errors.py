"""The errors that a user can cause. Each message names the cause and what to do about it."""


class LayoutcError(Exception):
    """Base of every error that layoutc raises on purpose."""


class ModelError(LayoutcError):
    """A model or library is unreadable, malformed or unsupported."""


class DataError(LayoutcError):
    """A data set, or one of its records, is unreadable or does not fit."""


class TrainingError(LayoutcError):
    """Training has diverged."""


class UsageError(LayoutcError):
    """The call is wrong: a bad option, or an array that does not fit the model."""


class BuildError(LayoutcError):
    """The machine cannot build or run the library."""
