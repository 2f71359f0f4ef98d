"""Plans for the tests of config files."""

import random

from tests.support.plans import random_plan

from layerdeck.hardware.machine import described, parse_device
from layerdeck.plan.plan import Plan

MACHINE = described(map(parse_device, ("CPU=64GiB", "CUDA0=24GiB", "CUDA1=12GiB", "RPC0=8GiB")))
AWKWARD_PATHS = (
    "/models/two words.gguf",
    '/models/it\'s "quoted".gguf',
    "/models/$HOME ${PORT} ${env.HOME} $$ `id`.gguf",
    "/models/100% ^a: {b}.gguf",
    "/models/a #b;c.gguf",
    "/models/line\n#break.gguf",
    "/модели/模型.gguf",
    "/models/back\\$slash\\",
    "C:\\My models\\${x} y.gguf",
    "\\\\nas\\models\\a.gguf",
)


def seeded_plan(model, seed):
    return random_plan(model, MACHINE, random.Random(seed))


def plan_at(model, path, name="moe", **fields):
    moved = model.renamed(path=path, name=name)
    return Plan(moved, MACHINE, ("CUDA0",), (model.layer_count + 1,), **fields)
