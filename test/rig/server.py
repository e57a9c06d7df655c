"""What the rig's servers have in common."""

import subprocess
from abc import ABC, abstractmethod
from typing import TypeVar

_Self = TypeVar("_Self", bound="Server")


class Server(ABC):
    """As a context manager it starts, and in the end removes every trace of itself."""

    _process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: _Self) -> _Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None
