"""The errors that users catch by name."""


class UndefinedIndexError(ValueError):
    """The index has no value for this clustering."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class KernelError(RuntimeError):
    """A kernel cannot run. The message completes "the portable code takes over, because"."""
