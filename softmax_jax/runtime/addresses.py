"""Where the coordinator of a distributed run listens, so that the other machines can reach it."""

import ipaddress
import os
import socket

import psutil

from softmax_jax.errors import InputError, spelled


def reachable(coordinator: str, other_machines: list[str] | None = None) -> str:
    """The coordinator's HOST:PORT as this process should use it.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, where no other machine finds it.
    On that machine the name is replaced by the address that the others see.

    Args:
        coordinator: As the user wrote it.
        other_machines: Names of the other machines in the run, where those are known.
    """
    host, port = _host_and_port(coordinator)
    if not _is_own_name_for_loopback(host) or other_machines == []:
        return coordinator
    own = _address_towards(other_machines[0], port) if other_machines else _outside_addresses()
    if len(own) > 1:
        example = spelled("coordinator", f"{own[0]}:{port}")
        raise InputError(
            f"On this machine {host} is a loopback address, which other machines cannot reach. "
            f"Give every process the address that they can, one of {', '.join(own)}, as in "
            f"{example}. If all run on this machine, use 127.0.0.1:{port}."
        )
    return f"{own[0]}:{port}" if own else coordinator


def require_free(coordinator: str) -> None:
    """Refuse an address that this process cannot listen on. JAX would crash."""
    host, port = _host_and_port(coordinator)
    failure = None
    for address in _resolved(host):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            with socket.socket(family) as trial:
                if os.name == "posix":  # A run that has just ended may still hold the port.
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((address, port))
        except OSError as error:
            failure = error.strerror
        else:
            return
    raise InputError(
        f"Process 0 cannot listen on {coordinator}: {failure}. Give {spelled('coordinator')} an "
        "address of its machine and a free port."
    )


def own_name_is_unreachable(coordinator: str) -> bool:
    """Whether the run spans machines, and this machine's name resolves to loopback or nothing."""
    if all(map(_is_loopback, _resolved(_host_and_port(coordinator)[0]))):
        return False
    try:
        return all(map(_is_loopback, _resolved(socket.gethostname())))
    except InputError:
        return True


def _is_own_name_for_loopback(host: str) -> bool:
    """Whether a host name other than localhost resolves only to loopback addresses here."""
    if host.lower() in ("localhost", "localhost.localdomain", "ip6-localhost"):
        return False
    addresses = _resolved(host)
    return host not in addresses and all(map(_is_loopback, addresses))


def _host_and_port(coordinator: str) -> tuple[str, int]:
    host, _, port = str(coordinator).rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 2**16):
        raise InputError(
            f"{spelled('coordinator')} must be HOST:PORT, with a port from 1 to 65535, not "
            f"{coordinator!r}."
        )
    return host.strip("[]"), int(port)


def _resolved(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The host {host!r} in {spelled('coordinator')} has no address."
        ) from error
    return [str(address[0]) for *_, address in found]


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _outside_addresses() -> list[str]:
    """This machine's IPv4 addresses, on those interfaces that are up."""
    down = {name for name, status in psutil.net_if_stats().items() if not status.isup}
    return [
        entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name not in down and entry.family == socket.AF_INET and not _is_loopback(entry.address)
    ]


def _address_towards(machine: str, port: int) -> list[str]:
    """This machine's address on the route to another. A UDP socket finds it without sending."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((machine, port))
            return [probe.getsockname()[0]]
    except OSError:
        return _outside_addresses()
