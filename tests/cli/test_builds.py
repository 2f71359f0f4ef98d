import io
import json
import zipfile

import pytest

from layerdeck.base.errors import CancelledError, InputError
from layerdeck.base.web import Patience
from layerdeck.cli import execute
from layerdeck.engine.builds.archives import unpack
from layerdeck.engine.builds.installed import builds_folder, installed
from layerdeck.workflows.releases import install_release
from support.builds import stand_in_script
from support.releases import archive_name, pack


@pytest.fixture
def builds(capfd):
    def run(*words):
        return execute(["builds", *map(str, words)]), *capfd.readouterr()

    return run


def nothing_is_installed():
    return not [path for path in builds_folder().glob("*") if path.name != ".lock"]


def test_releases_stand_side_by_side_and_run(builds, release_service, packed_programs, tiny_path):
    release_service.publish("b100", {archive_name("b100"): packed_programs})
    assert builds()[0] == 0
    assert release_service.requests == []
    assert "Installed b100-cpu" in builds("install", "cpu")[1]
    assert "up to date" in builds("update")[1]
    release_service.publish("b200", {archive_name("b200"): packed_programs})
    assert "Installed b200-cpu" in builds("update")[1]
    listed = json.loads(builds("--json")[1])
    assert [entry["name"] for entry in listed][:3] == ["built-in", "b200-cpu", "b100-cpu"]
    assert builds("remove", "b200-cpu")[0] == 0
    assert [release.name for release in installed()] == ["b100-cpu"]
    run = ["run", str(tiny_path), "--server", "b100-cpu", "--prompt", "Hi", "--max-tokens", "2"]
    assert execute(run) == 0


def test_a_release_that_is_still_uploading_is_passed_over(builds, release_service, packed_programs):
    release_service.publish("b100", {archive_name("b100"): packed_programs})
    release_service.publish("b200", {})
    assert "Installed b100-cpu." in builds("install", "cpu")[1]


def test_a_release_without_a_digest_needs_the_users_word(builds, release_service, packed_programs):
    release_service.publish("b100", {archive_name("b100"): packed_programs})
    release_service.digests[archive_name("b100")] = None
    status, _, said = builds("install", "cpu")
    assert status == 2 and "without a SHA-256" in said
    assert nothing_is_installed()
    assert "Installed b100-cpu." in builds("install", "cpu", "--unchecked")[1]


def test_a_stopped_download_carries_on(release_service, packed_programs):
    release_service.publish("b100", {archive_name("b100"): packed_programs})

    def stop_half_way(_text, done, total):
        if done > total / 2:
            raise CancelledError("Stopped.")

    with pytest.raises(CancelledError):
        install_release("cpu", stop_half_way, print)
    assert nothing_is_installed()
    install_release("cpu", lambda *_: None, print)
    assert release_service.starts[0] == 0 and release_service.starts[1] > len(packed_programs) / 2


def test_cudas_runtime_goes_beside_the_server_and_is_fetched_once(
    builds, release_service, programs, monkeypatch
):
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.39"))
    script = f"""#!/bin/sh
        [ -f "$(dirname "$0")/libcudart.so" ] || exit 1
        {stand_in_script(programs, "  CUDA0: Simulated (8192 MiB, 8000 MiB free)")}
    """
    runtime = {
        f"cudart-{archive_name('b1', 'cuda-12.8')}".replace("-b1", ""): pack(
            {"cudart/libcudart.so": b"x"}
        )
    }
    for tag in ("b1", "b2"):
        server = pack({f"llama-{tag}/llama-server": script.encode()})
        release_service.publish(tag, {archive_name(tag, "cuda-12.8"): server, **runtime})
        assert f"Installed {tag}-cuda-12.8" in builds("install", "cuda")[1]
    assert sum("cudart" in path for path in release_service.requests) == 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("rate limit", "rate limit"),
        ("blocked", "A proxy or a firewall"),
        ("no asset", "has an archive for Vulkan"),
        ("digest", "arrived damaged"),
        ("no gpu", "sees no GPU"),
        ("no start", "doesn't start on this computer"),
        ("no archive", "not an archive"),
    ],
)
def test_each_failure_has_its_message_and_installs_nothing(
    builds, release_service, packed_programs, fault, words
):
    name = archive_name("b100", "rocm-10.0" if fault == "no asset" else "vulkan")
    broken = {"no start": pack({"llama-server": b"#!/bin/sh\nexit 127"}), "no archive": b"<html>"}
    release_service.publish("b100", {name: broken.get(fault, packed_programs)})
    release_service.status = 403 if fault in ("rate limit", "blocked") else None
    release_service.headers = {"X_RateLimit_Remaining": "0"} if fault == "rate limit" else {}
    if fault == "digest":
        release_service.digests[name] = "sha256:" + "0" * 64
    status, _, err = builds("install", "vulkan")
    assert (status, words in err, nothing_is_installed()) == (2, True, True), err


def test_a_passing_fault_of_the_listing_is_waited_out(
    builds, release_service, packed_programs, monkeypatch
):
    release_service.publish("b100", {archive_name("b100"): packed_programs})
    release_service.status = 502
    monkeypatch.setattr(Patience, "_wait", lambda *_: setattr(release_service, "status", None))
    assert "Installed b100-cpu." in builds("install", "cpu")[1]


def test_offline(builds):
    assert "check that you are online" in builds("install")[2]


def zipped(name):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, b"x")
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.tar.gz", pack({"../outside": b"x"})),
        ("a.tar.gz", pack({"door/outside": b"x"}, links={"door": ".."})),
        ("a.tar.gz", pack({}, links={"lib.so": "../outside"})),
        ("a.zip", zipped("../outside")),
        ("a.zip", zipped("..\\outside")),
    ],
    ids=range(5),
)
def test_nothing_is_unpacked_outside_its_folder(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="leads outside"):
        unpack(tmp_path / name, name, tmp_path / "inside", lambda: None)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_users_own_build_is_forgotten_and_never_deleted(builds, programs):
    assert builds("add", programs)[0] == 0
    assert [e["kind"] for e in json.loads(builds("--json")[1])][:2] == ["built-in", "own"]
    assert "not touched" in builds("remove", programs)[1]
    assert (programs / "llama-server").is_file()
    assert builds("remove", programs)[0] == 2
