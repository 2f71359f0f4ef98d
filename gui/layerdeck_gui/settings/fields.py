"""What each setting is called, and what it costs."""

from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    PLAIN = auto()
    FILE = auto()
    DEVICE = auto()
    SECRET = auto()


class Field(NamedTuple):
    name: str
    title: str
    cost: str
    suggestions: tuple[int, ...] = ()
    kind: Kind = Kind.PLAIN


def _powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << power for power in range(low, high + 1))


MAIN = (
    Field(
        "context",
        "Context",
        "Tokens that all slots hold. The KV cache grows in step, on each layer's home device.",
        _powers(11, 18),
    ),
    Field(
        "micro_batch",
        "Micro-batch",
        "Tokens processed at once. Larger is much faster for prompts with experts on the CPU, "
        "and enlarges the compute buffer.",
        _powers(7, 13),
    ),
    Field(
        "cache_k",
        "K cache type",
        "q8_0 nearly halves the keys' memory at little loss; smaller types cost accuracy.",
    ),
    Field(
        "cache_v",
        "V cache type",
        "q8_0 nearly halves the values' memory. A quantized type needs flash attention.",
    ),
    Field(
        "flash_attention",
        "Flash attention",
        "Off, the compute buffer grows with context times micro-batch, often by GiBs.",
    ),
    Field(
        "slots",
        "Slots",
        "Requests served at once. Auto is four that share the context; a number splits it. "
        "Sliding-window and recurrent state grow with each.",
        (0, 1, 2, 4, 8),
    ),
    Field(
        "threads",
        "Threads",
        "CPU threads. They cost no memory; more than the physical cores is usually slower.",
        (0, 2, 4, 6, 8, 12, 16, 32),
    ),
    Field(
        "load_mode",
        "Load mode",
        "mmap starts quickly and can page from disk. none copies CPU weights to pinned memory: "
        "slower to load, faster for prompts, and they must fit in RAM.",
    ),
)
COMPANIONS = (
    Field(
        "projector",
        "Projector",
        "The file (mmproj) that lets a model see images. It has a compute buffer of its own.",
        kind=Kind.FILE,
    ),
    Field("projector_device", "Projector on", "By default, the first device.", kind=Kind.DEVICE),
    Field(
        "draft_model",
        "Draft model",
        "A small model for speculative decoding, with its own weights, KV cache and compute "
        "buffer.",
        kind=Kind.FILE,
    ),
    Field("draft_devices", "Draft on", "By default, the model's own devices.", kind=Kind.DEVICE),
    Field(
        "speculation",
        "Speculation",
        "As --spec-type: draft-mtp, draft-eagle3, draft-dflash, ngram-mod and so on. The draft "
        "kinds take a second context, and multiply recurrent state.",
    ),
    Field("draft_max", "Drafted tokens", "The most that are drafted at a time; 3 by default."),
)
SERVING = (
    Field("host", "Host", "127.0.0.1 is for this computer only; 0.0.0.0 is for the whole network."),
    Field("port", "Port", "Left empty, it is the same for every plan."),
    Field("alias", "Alias", "The model's name for other programs."),
    Field("api_key", "API key", "What other programs must send to be served.", kind=Kind.SECRET),
    Field("jinja", "Jinja", "The model's own chat template, which tool calls need (--jinja)."),
    Field("chat_template", "Template", "The name of one of llama.cpp's, such as chatml."),
    Field("chat_template_file", "Template file", "A Jinja template to use.", kind=Kind.FILE),
    Field("chat_template_kwargs", "Template options", 'JSON, such as {"enable_thinking": false}.'),
)
SAMPLING = (
    Field("temperature", "Temperature", "Higher is more varied. At 0, a reply is always the same."),
    Field("top_k", "Top K", "Only this many of the likeliest tokens are considered."),
    Field("top_p", "Top P", "Only the likeliest tokens that add up to this share are considered."),
    Field("min_p", "Min P", "Tokens less likely than this share of the best one are dropped."),
    Field("repeat_penalty", "Repeat penalty", "Above 1, recent tokens become less likely."),
    Field("presence_penalty", "Presence penalty", "Lowers any token that has come before."),
    Field("frequency_penalty", "Frequency penalty", "Lowers a token each time that it has come."),
    Field("seed", "Seed", "The same seed gives the same random choices."),
)
MORE = (
    Field(
        "batch",
        "Batch",
        "The most tokens in one request to the engine. It caps the micro-batch and costs little"
        " memory.",
        _powers(9, 13),
    ),
    Field(
        "moe_cache_mib",
        "Expert cache, MiB",
        "GPU memory that keeps recently used CPU experts.",
        (0, *_powers(10, 13)),
    ),
    Field(
        "kv_offload",
        "KV cache on devices",
        "Off, the KV cache takes host memory instead and generation slows down.",
    ),
    Field(
        "kv_unified",
        "Slots share one cache",
        "Each slot can use the whole context, for a larger attention mask. Auto slots always "
        "share.",
    ),
    Field(
        "swa_full",
        "Full sliding-window cache",
        "Keeps every token of sliding-window layers: better prompt reuse for a much larger KV "
        "cache.",
    ),
    Field(
        "op_offload",
        "Prompts on the GPU",
        "Copies CPU weights to the first GPU for prompt batches: much faster, for a larger "
        "compute buffer.",
    ),
    Field(
        "repack",
        "Repack CPU weights",
        "Rearranges some quants for faster CPU kernels. They become a copy in RAM that can't "
        "page from the file.",
    ),
    Field(
        "pinned_host",
        "Pinned host memory",
        "Speeds up copies to a GPU. Pinned memory can't be swapped, and isn't repacked.",
    ),
    *COMPANIONS,
    Field(
        "prompt_cache_mib",
        "Prompt cache, MiB",
        "Host memory for llama-server's earlier prompts; 8192 by default, -1 for no limit.",
    ),
    Field(
        "checkpoints",
        "Checkpoints",
        "Copies of a slot's sliding-window or recurrent state in host memory; 32 by default.",
    ),
)
ZERO_MEANS = {"context": "trained", "slots": "auto", "threads": "auto", "moe_cache_mib": "off"}
