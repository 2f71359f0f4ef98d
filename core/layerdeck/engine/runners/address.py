"""Whether a server can listen at an address."""

import errno
import socket

from layerdeck.base.errors import EngineError, InputError, os_reason

_NEARBY_PORTS = 100


class PortInUseError(EngineError):
    """Another program listens there."""


def check_address(hosts: str, port: int) -> None:
    """`hosts` is as --host takes it, with commas."""
    for host in filter(None, map(str.strip, hosts.split(","))):
        if host.endswith(".sock"):
            continue
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            socket.create_server((host, port), family=family).close()
        except (OSError, TypeError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise PortInUseError(f"Port {port} is in use by another program.") from None
            reason = os_reason(error) if isinstance(error, OSError) else "it is no host's name"
            raise InputError(f"Can't listen on {host}, port {port}: {reason}.") from None


def next_free_port(hosts: str, port: int) -> int | None:
    for candidate in range(port + 1, min(port + _NEARBY_PORTS, 65536)):
        try:
            check_address(hosts, candidate)
        except (PortInUseError, InputError):
            continue
        return candidate
    return None
