"""The errors that loopfuse raises on purpose. Each message says what is wrong and what to do."""


class LoopfuseError(Exception):
    """Base of all errors below; the command line prints these without a traceback."""


class ConfigError(LoopfuseError, ValueError):
    """A setting is unknown, impossible or missing."""


class ModelError(LoopfuseError):
    """The embedding model cannot be downloaded, built or loaded."""


class InputError(LoopfuseError, ValueError):
    """A transcript, label file or snapshot cannot be read."""
