"""Free ports on loopback."""

import secrets
import socket

LOOPBACK = "127.0.0.1"

# Below Linux's ephemeral range, so that no outgoing connection takes a stopped server's port.
_CANDIDATES = range(15000, 32000)
_given: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on and that this process has not been given before."""
    while True:
        port = secrets.choice(_CANDIDATES)
        if port in _given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        _given.add(port)
        return port
