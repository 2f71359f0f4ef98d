"""Programs and files that we don't read, and that look enough like ours to be misread."""

import re

# Several of them take -m, -c or --model with a meaning or a default of their own.
_PROGRAMS = {
    "vLLM": r"vllm",
    "SGLang": r"sglang",
    "Ollama": r"ollama",
    "LM Studio": r"lms",
    "whisper.cpp": r"whisper",
    "stable-diffusion.cpp": r"sd(?:-server|-cli)?",
    "mistral.rs": r"mistralrs",
    "MLX": r"mlx_lm",
    "KTransformers": r"ktransformers",
    "Aphrodite": r"aphrodite",
    "text-generation-webui": r"start_(?:linux|windows|macos)|one_click",
}
_FILES = {
    "a web page": r"(?i)\A\s*<(?:!doctype html|html)\b",
    "an Ollama Modelfile": r"(?im)^(?:PARAMETER +\w+ |FROM +\S+\.gguf\s*$|TEMPLATE +\"\"\")",
    "an LM Studio preset": r'"llm\.(?:load|prediction)\.',
    "a Layerdeck plan (open it instead)": r"(?m)^\[\[machine\b",
}


def foreign_title(program: str) -> str:
    """The name of the program that this word starts, if it is one that we don't read."""
    name = re.split(r"[/\\]", program)[-1].lower()
    titles = (t for t, pattern in _PROGRAMS.items() if re.match(rf"(?:{pattern})\b", name))
    return next(titles, "")


def foreign_kind(text: str) -> str:
    """What the text is, if it is a kind of file that holds no command of ours."""
    return next((kind for kind, sign in _FILES.items() if re.search(sign, text)), "")
