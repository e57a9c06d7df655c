"""A stand-in for a broker that hangs, which tells whether anyone has called."""

import select
import socket

from rig.ports import LOOPBACK


class Listener:
    """The kernel completes each connection, and nothing ever reads from it."""

    def __init__(self) -> None:
        self._socket = socket.create_server((LOOPBACK, 0))
        self.service_url = f"pulsar://{LOOPBACK}:{self._socket.getsockname()[1]}"

    def was_contacted(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._socket.close()
