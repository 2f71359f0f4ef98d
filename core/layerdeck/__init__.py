"""Place the layers of a GGUF model on CPU, GPUs and NPUs, and know every buffer beforehand."""

__version__ = "0.1.0"
