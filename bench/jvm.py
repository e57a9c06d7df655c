"""Building and running the programs in bench/java."""

import functools
import select
import shutil
import subprocess
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.errors import RigError
from rig.jars import maven_jars
from rig.java_server import java_command
from rig.paths import BUILD, CHECKOUT, cache
from rig.processes import last_lines
from rig.progress import run_quietly, step

_POM = (CHECKOUT / "bench/pom.xml").read_text()
_JARS = f"peers-{zlib.crc32(_POM.encode()):08x}"
_OPTIONS = [
    "-Xmx2g",
    "--add-opens=java.base/sun.net=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]

# Only a backstop against hangs: the programs give up sooner when messages stop coming.
_ANSWER_SECONDS = 1800


def peer_jars_are_cached() -> bool:
    return (cache() / _JARS).exists()


def peer_jars() -> Path:
    return maven_jars(_JARS, _POM, "the Java client and Debezium (once)")


def java() -> Path:
    return Path(java_command()[0]).resolve()


@functools.cache
def class_path() -> str:
    """Compiles the programs, unless these sources have been."""
    libraries = f"{peer_jars()}/*"
    sources = sorted((CHECKOUT / "bench/java").glob("*.java"))
    digest = zlib.crc32(b"".join([_JARS.encode(), bytes(java()), *map(Path.read_bytes, sources)]))
    classes = BUILD / "bench-classes" / f"{digest:08x}"
    if not classes.exists():
        unfinished = classes.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        with step("Compiling the peers"):
            options = ["-Xlint:all", "-Werror", "-proc:none", "-cp", libraries]
            run_quietly([java().with_name("javac"), *options, "-d", unfinished, *sources])
        unfinished.rename(classes)
    return f"{classes}:{libraries}"


class Jvm:
    """One role of Main.java. It exits at the end of its input, and so cannot outlive us."""

    def __init__(self, role: str, directory: Path, environment: Mapping[str, str]) -> None:
        self._role = role
        self._log = directory / f"{role}.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [str(java()), *_OPTIONS, "-cp", class_path(), "Main", role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=directory,
                env=environment,
                encoding="utf-8",
                start_new_session=True,
            )
        self.pid = self._process.pid

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def ask(self, request: str, *arguments: object) -> int:
        self.tell(request, *arguments)
        return self.answer(request)

    def tell(self, request: str, *arguments: object) -> None:
        """Does not wait: `answer` must come before the next request."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            print(request, *arguments, sep="\t", file=self._process.stdin, flush=True)

    def answer(self, request: str) -> int:
        answers = self._process.stdout
        assert answers is not None
        ready, _, _ = select.select([answers], [], [], _ANSWER_SECONDS)
        if not ready or not (answer := answers.readline()):
            log = last_lines(self._log.read_text(errors="replace"))
            raise RigError(f"the Java program '{self._role}' failed at '{request}':\n{log}")
        return int(answer)

    @contextmanager
    def opened(self, *topics: str) -> Iterator["Jvm"]:
        """Connected within the block, and idle after it. A failure ends the run anyway."""
        self.ask("open", *topics)
        yield self
        self.ask("close")
