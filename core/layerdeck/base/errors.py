"""The failures that users are told about in one sentence."""


class LayerdeckError(Exception):
    """A failure whose message is fit to show as it is."""


class InputError(LayerdeckError, ValueError):
    """A file, flag or value can't be used."""


class EngineError(LayerdeckError, RuntimeError):
    """llama.cpp refused a plan, failed or died."""


class RefusedError(EngineError):
    """llama.cpp would not load the plan, however much memory there were."""


class CancelledError(LayerdeckError):
    """The user stopped the work."""


def os_reason(error: OSError) -> str:
    """The system's words for a failure, without the number and the path."""
    return (error.strerror or str(error)).lower()
