"""Sets the host memory that is free, by the files of a cgroup that doesn't exist."""

from layerdeck.hardware import host_memory


def limit_host(monkeypatch, folder, nbytes):
    for name, text in (("own", "0::/"), ("memory.current", "0"), ("memory.stat", "")):
        (folder / name).write_text(text)
    (folder / "memory.max").write_text(str(nbytes))
    monkeypatch.setattr(host_memory, "OWN_CGROUPS", folder / "own")
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", folder)
