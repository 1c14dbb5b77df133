"""Errors whose message is all that a user needs. The command line prints no traceback for them."""


class DenseGCRFError(Exception):
    """The base of this package's own errors."""


class InputError(DenseGCRFError, ValueError):
    """A file or a setting can't be used."""


class SetupError(DenseGCRFError, RuntimeError):
    """Caffe or the plugin can't be installed, built or loaded."""


class TrainingError(DenseGCRFError, RuntimeError):
    """Training had to stop."""
