"""Free ports on loopback."""

import secrets
import socket

LOOPBACK = "127.0.0.1"

# Below Linux's ephemeral range, so that no outgoing connection takes a stopped server's port.
_CANDIDATES = range(15000, 32000)
_claims: list[socket.socket] = []


def free_port() -> int:
    """A port that nothing listens on, and that no running rig has been given before."""
    while True:
        port = secrets.choice(_CANDIDATES)
        claim = socket.socket(socket.AF_UNIX)
        with socket.socket() as probe:
            try:
                claim.bind(f"\0pg_pulsar-port-{port}")  # An abstract name, freed when we exit.
                probe.bind((LOOPBACK, port))
            except OSError:
                claim.close()
                continue
        _claims.append(claim)
        return port
