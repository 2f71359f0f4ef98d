"""The system libraries that Qt needs on Linux. The launcher loads this file before any install,
so it uses the standard library alone."""

import ctypes
import os
import shutil
import sys

# The package that holds each library, for apt-get, dnf, pacman and zypper.
_PACKAGES = {
    "libGL.so.1": ("libgl1", "mesa-libGL", "libglvnd", "Mesa-libGL1"),
    "libEGL.so.1": ("libegl1", "mesa-libEGL", "libglvnd", "Mesa-libEGL1"),
    "libglib-2.0.so.0": ("libglib2.0-0", "glib2", "glib2", "libglib-2_0-0"),
    "libfontconfig.so.1": ("libfontconfig1", "fontconfig", "fontconfig", "fontconfig"),
    "libdbus-1.so.3": ("libdbus-1-3", "dbus-libs", "dbus", "libdbus-1-3"),
    "libX11-xcb.so.1": ("libx11-xcb1", "libX11-xcb", "libx11", "libX11-xcb1"),
    "libxkbcommon-x11.so.0": (
        *("libxkbcommon-x11-0", "libxkbcommon-x11"),
        *("libxkbcommon-x11", "libxkbcommon-x11-0"),
    ),
    "libxcb-cursor.so.0": (
        "libxcb-cursor0",
        "xcb-util-cursor",
        "xcb-util-cursor",
        "libxcb-cursor0",
    ),
    "libxcb-icccm.so.4": ("libxcb-icccm4", "xcb-util-wm", "xcb-util-wm", "libxcb-icccm4"),
    "libxcb-keysyms.so.1": (
        *("libxcb-keysyms1", "xcb-util-keysyms"),
        *("xcb-util-keysyms", "libxcb-keysyms1"),
    ),
    "libxcb-shape.so.0": ("libxcb-shape0", "libxcb", "libxcb", "libxcb-shape0"),
    "libxcb-randr.so.0": ("libxcb-randr0", "libxcb", "libxcb", "libxcb-randr0"),
    "libxcb-sync.so.1": ("libxcb-sync1", "libxcb", "libxcb", "libxcb-sync1"),
    "libxcb-xfixes.so.0": ("libxcb-xfixes0", "libxcb", "libxcb", "libxcb-xfixes0"),
}
_INSTALLERS = (
    ("apt-get", "install", "-y"),
    ("dnf", "install", "-y"),
    ("pacman", "-S", "--needed", "--noconfirm"),
    ("zypper", "install", "-y"),
)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def missing_libraries() -> list[str]:
    return [name for name in _PACKAGES if not _loads(name)] if sys.platform == "linux" else []


def install_command(libraries: list[str], tools: tuple[tuple[str, ...], ...] = ()) -> list[str]:
    """The command, without sudo, that installs them; empty on a system that we don't know.

    `tools` are further packages, each spelled for the four package managers.
    """
    for position, installer in enumerate(_INSTALLERS):
        if shutil.which(installer[0]):
            rows = (*(_PACKAGES[name] for name in libraries), *tools)
            return [*installer, *dict.fromkeys(row[position] for row in rows)]
    return []


def library_advice(libraries: list[str]) -> str:
    command = install_command(libraries)
    remedy = f"Run: sudo {' '.join(command)}" if command else "Install their packages."
    return f"Qt needs {', '.join(libraries)}. {remedy}"


def display_problem() -> str | None:
    """Why the window can't open, where that can be told beforehand."""
    if sys.platform != "linux" or os.environ.get("QT_QPA_PLATFORM", "xcb") != "xcb":
        return None
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no display to open a window on; the `layerdeck` command works without one."
    missing = missing_libraries()
    if os.environ.get("WAYLAND_DISPLAY"):
        missing = [name for name in missing if "xcb" not in name and "x11" not in name]
    return library_advice(missing) if missing else None
