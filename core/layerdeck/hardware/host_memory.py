"""The host memory that a process which we start could take now."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Each file that sets a limit, with the one that holds the usage. The last is cgroup v1's.
_USAGE_BY_LIMIT = {
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
}


def _cgroup_folders() -> Iterator[Path]:
    """Ours and all above it, since each of their limits applies."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text("utf-8", "replace").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                group = PurePosixPath(name.lstrip("/"))
                yield from (CGROUP_ROOT / controllers / each for each in (group, *group.parents))


def _page_cache(folder: Path) -> int:
    """It counts as used, but the kernel gives it up for whatever needs the room."""
    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    names = ("active_file", "inactive_file")
    return sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in names)


def _room_in_cgroups() -> Iterator[int]:
    for folder in _cgroup_folders():
        for limit_file, usage_file in _USAGE_BY_LIMIT.items():
            # A group without such a limit lacks the file, or has "max" in it.
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                yield limit - int((folder / usage_file).read_text()) + _page_cache(folder)


def _process_limits() -> list[int]:
    """Those of ulimit -d and -v, which a child inherits."""
    if sys.platform == "linux":
        import resource

        limits = (resource.getrlimit(n)[0] for n in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
        return [limit for limit in limits if limit != resource.RLIM_INFINITY]
    return []


def available_host_memory() -> int:
    amounts = (psutil.virtual_memory().available, *_room_in_cgroups(), *_process_limits())
    return max(min(amounts), 0)
