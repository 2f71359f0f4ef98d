"""A candidate in a few words, and why each of its changes can make a model faster."""

from layerdeck.base.units import MIB, format_size, plural
from layerdeck.plan.cpu_experts import cpu_experts
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.tune.tuner import choices
from layerdeck.tune.tuner.choices import Choice
from layerdeck.tune.tuner.space import Candidate

_LAYOUTS = {
    choices.FITTED: "Fit's placement",
    choices.ON_CPU: "all experts on the CPU",
    choices.MIXED: "fewer layers and a cache",
    choices.CACHED: "an expert cache",
}


def describe_choice(choice: Choice, own: Choice) -> str:
    words = (
        _LAYOUTS.get(choice.layout, ""),
        f"{choice.cpu_share:.0%} of misses on the CPU" if choice.cpu_share else "",
        f"micro-batch {choice.micro_batch}",
        f"load mode {choice.load_mode}",
        plural(choice.threads, "thread"),
        plural(choice.batch_threads, "prompt thread"),
        f"drafts of {choice.draft_length}" if choice.draft_length else "no draft",
        f"KV cache {choice.cache_type}",
    )
    changed = [
        word for word, new, old in zip(words, choice, own, strict=True) if new != old and word
    ]
    return ", ".join(changed) or "your plan"


def _placement(own: Candidate, best: Candidate, use: CacheUse | None) -> str:
    settings = best.plan.settings
    if use:
        share = settings.moe_cache_cpu_share
        misses = f"the CPU takes {share:.0%} of the misses" if share else "every miss is uploaded"
        return (
            f"An expert cache of {format_size(settings.moe_cache_mib * MIB)} keeps the busy "
            f"experts on the device: {use}, and {misses}."
        )
    before, after = (format_size(cpu_experts(one.plan).total) for one in (own, best))
    where = ", ".join(best.plan.devices) or "no device"
    dropped = " There is no expert cache any more." if own.plan.settings.moe_cache_mib else ""
    return f"It uses {where}, with {after} of experts on the CPU (it was {before}).{dropped}"


def reasons(own: Candidate, best: Candidate, use: CacheUse | None) -> list[str]:
    """One sentence for each change. The changes were measured together, and not one by one."""
    old, new = own.choice, best.choice
    if best.plan.maps_weights:
        loading = "the weights stay in the file's own pages"
    else:
        loading = "the weights are copied into RAM, pinned where a card can then read them faster"
    sentences = {
        "layout": _placement(own, best, use),
        "micro_batch": f"Micro-batch {old.micro_batch} → {new.micro_batch}: a prompt's tokens "
        "share each read or upload of the weights.",
        "load_mode": f"Load mode {old.load_mode} → {new.load_mode}: {loading}.",
        "threads": f"Threads {old.threads} → {new.threads}: too few leave the RAM idle, and too "
        "many wait for each other.",
        "batch_threads": f"Prompt threads {old.batch_threads} → {new.batch_threads}: prompts are "
        "bound by arithmetic.",
        "draft_length": f"Drafted tokens {old.draft_length} → {new.draft_length}: a right guess "
        "saves a pass, and each guess reads more experts.",
        "cache_type": f"KV cache {new.cache_type}: a smaller type frees memory at some cost in "
        "quality, and a plain one is faster in long chats.",
    }
    return [text for name, text in sentences.items() if getattr(old, name) != getattr(new, name)]
