from dataclasses import replace

import pytest
from tests.support.configs import AWKWARD_PATHS, plan_at, seeded_plan
from tests.support.round_trip import assert_round_trip

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.arguments import OWN_PAGES_ONLY
from layerdeck.formats.targets import compose, yaml_text
from layerdeck.hardware.machine import described, parse_device
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings


def only(text):
    (candidate,) = compose.read(text)
    return candidate.flags


def service_of(plan):
    (service,) = yaml_text.load(compose.write(plan).text)["services"].values()
    return service


@pytest.mark.parametrize("seed", range(12))
def test_round_trip(sizer, tiny, seed):
    plan = seeded_plan(tiny, seed)
    flags, service = only(compose.write(plan).text), service_of(plan)
    assert assert_round_trip(sizer, plan, flags).passthrough == OWN_PAGES_ONLY
    assert flags.model == tiny.path
    if service.get("network_mode") == "host":
        assert service["command"][-4:-2] == ["--host", "127.0.0.1"]
    else:
        assert service["ports"] == ["127.0.0.1:8080:8080"]


@pytest.mark.parametrize("path", AWKWARD_PATHS)
def test_a_path_stays_data(tiny, path):
    plan = plan_at(tiny, path, name=path, env=(("GGML_CUDA_NO_PINNED", "$1"),))
    flags = only(compose.write(plan).text)
    assert (flags.model, flags.env, flags.repairs) == (path, dict(plan.env), [])


def test_every_shard_and_the_projector_are_mounted_read_only(tiny):
    plan = plan_at(tiny, "/m/a-00001-of-00002.gguf")
    plan = replace(plan, settings=Settings(projector="/p/eye.gguf"))
    assert {v["source"]: v["read_only"] for v in service_of(plan)["volumes"]} == dict.fromkeys(
        ("/m/a-00001-of-00002.gguf", "/m/a-00002-of-00002.gguf", "/p/eye.gguf"), "true"
    )
    assert only(compose.write(plan).text).settings["projector"] == "/p/eye.gguf"


@pytest.mark.parametrize(
    ("device", "tag", "access"),
    [("CUDA0", "cuda", "nvidia"), ("ROCm0", "rocm", "/dev/kfd"), ("Vulkan0", "vulkan", "/dev/dri")],
)
def test_the_back_end_picks_image_and_access(tiny, device, tag, access):
    service = service_of(Plan(tiny, described([parse_device(f"{device}=8G")]), (device,), (1,)))
    assert service["image"].endswith(f":server-{tag}")
    assert access in str(service)


def test_a_back_end_without_an_image_is_a_loss(tiny):
    plan = Plan(tiny, described([parse_device("MTL0=8G")]), ("MTL0",), (1,))
    assert "without Metal" in compose.write(plan).losses[0]


@pytest.mark.parametrize(
    "rest",
    [
        "command: >\n      -m /models/a.gguf\n      -c ${CTX:-512}",
        "command: [-m, /models/a.gguf, -c, 512]",
        "entrypoint: [sh, -c]\n    command: ['exec llama-server -m /models/a.gguf -c 512']",
        "environment:\n      LLAMA_ARG_MODEL: /models/a.gguf\n      LLAMA_ARG_CTX_SIZE: 512",
    ],
)
def test_services_as_people_write_them(rest):
    flags = only(
        "x-base: &base\n  volumes: ['/srv/gguf:/models:ro']\nservices:\n  db:\n    image: redis\n"
        f"  llm:\n    <<: *base\n    image: mine/llama.cpp:server\n    {rest}\n"
    )
    assert (flags.model, flags.settings) == ("/srv/gguf/a.gguf", {"context": 512})


def test_other_texts_are_passed_over_or_named():
    assert compose.read("llama-server -m a.gguf") is None
    with pytest.raises(InputError, match="No entry runs llama-server"):
        compose.read("services:\n  db:\n    image: redis\n")
