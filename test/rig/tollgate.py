"""A way into a PostgreSQL cluster that can hold up one command, or its answer."""

import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field

from rig.cluster import Cluster
from rig.ports import LOOPBACK
from rig.waiting import PATIENCE


@dataclass
class Hold:
    command: bytes
    of_answer: bool
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> None:
        if not self.reached.wait(PATIENCE):
            raise TimeoutError(f"waited {PATIENCE:g} s for {self.command!r}")

    def release(self) -> None:
        """Lets it through, even if its sender has died meanwhile."""
        self.released.set()

    def detain(self) -> None:
        self.reached.set()
        self.released.wait()


class Tollgate:
    """Listens on loopback. Clients must not encrypt."""

    def __init__(self, cluster: Cluster) -> None:
        self._target = str(cluster.directory / f".s.PGSQL.{cluster.port}")
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self._holds: list[Hold] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for hold in self._holds:
            hold.release()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def hold(self, command: str, *, answer: bool = False) -> Hold:
        """Holds up the next command that contains this text, or the answer to it."""
        self._holds.append(Hold(command.encode(), answer))
        return self._holds[-1]

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with closing(client), socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(self._target)
            awaited: list[Hold] = []
            answers = threading.Thread(
                target=self._pass_answers, args=(server, client, awaited), daemon=True
            )
            answers.start()
            with suppress(OSError):
                self._pass_commands(client, server, awaited)
            server.shutdown(socket.SHUT_WR)
            answers.join()

    def _pass_commands(
        self, client: socket.socket, server: socket.socket, awaited: list[Hold]
    ) -> None:
        while data := client.recv(1 << 16):
            due = (h for h in self._holds if h.command in data and not h.reached.is_set())
            if hold := next(due, None):
                if hold.of_answer:
                    awaited.append(hold)
                else:
                    hold.detain()
            server.sendall(data)

    @staticmethod
    def _pass_answers(server: socket.socket, client: socket.socket, awaited: list[Hold]) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if awaited:
                    awaited.pop().detain()
                client.sendall(data)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
