"""Running the fuzz targets of test/standalone.mk: programs, and modules for a server."""

import platform
import re
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from commands.standalone import SEED, build_standalone, capture, programs_of
from commands.tally import Tally
from rig.cluster import Cluster
from rig.installation import Installation
from rig.processes import last_lines
from rig.progress import run_quietly
from rig.sanitizers import sanitizer_settings

_SECONDS = 3

# After this long, a single input is taken to hang.
_INPUT_SECONDS = 60


def _judge(name: str, status: int, output: str, advice: str) -> Tally:
    done = re.search(r"^#(\d+)\s+DONE +cov: (\d+)", output, re.MULTILINE)
    if status != 0 or done is None:
        print(last_lines(output, 80))
        print(f"{name:<28} FAILED. {advice}", flush=True)
        return Tally(failed=1)
    print(f"{name:<28} {done[1]} inputs, {done[2]} edges covered", flush=True)
    return Tally(passed=1)


def _fuzz_program(program: Path, options: list[str]) -> Tally:
    with tempfile.TemporaryDirectory(prefix="pg_pulsar-corpus-") as corpus:
        status, output = capture(
            [program, corpus, *options, f"-artifact_prefix={program}-"],
            {"PG_PULSAR_WRITE_SEEDS": corpus},
        )
    return _judge(program.name, status, output, f"To replay an input: {program} FILE")


def _fuzz_module(cluster: Cluster, module: Path, options: list[str]) -> Tally:
    """Inputs that have failed before are kept beside the module, and are tried first."""
    loaded = Path(shutil.copy(module, cluster.directory))
    corpus = cluster.directory / module.stem
    run_quietly(cluster.as_owner("mkdir", corpus))
    for kept in module.parent.glob(f"{module.stem}-*"):
        shutil.copy(kept, corpus)
    runtime = f"-print-file-name=libclang_rt.asan-{platform.machine()}.so"
    command = [module.stem, str(corpus), *options, f"-artifact_prefix={module.stem}-"]
    settings = sanitizer_settings(cluster.directory, run_quietly(["clang", runtime]).strip()) | {
        "PG_PULSAR_WRITE_SEEDS": str(corpus),
        "PG_PULSAR_FUZZ_COMMAND": ",".join(command),
    }
    server = subprocess.run(
        cluster.as_owner(
            *("env", *(f"{name}={value}" for name, value in settings.items())),
            *(cluster.installation.postgres, "--single", "-D", cluster.data, "postgres"),
        ),
        input=f"LOAD '{loaded}'\n",
        cwd=cluster.directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    for artifact in cluster.data.glob(f"{module.stem}-*"):
        shutil.copy(artifact, module.parent)
    advice = f"The input is kept in {module.parent}, and the next run begins with it."
    return _judge(module.stem, server.returncode, server.stdout, advice)


def _fuzz_modules(pg_config: str, directory: Path, options: list[str]) -> Tally:
    bindir = Path(run_quietly([pg_config, "--bindir"]).strip())
    with closing(
        Cluster(Installation(pg_config, bindir, bindir / "postgres", Path("/")))
    ) as cluster:
        cluster.initialise()
        (cluster.data / "rig.conf").write_text("fsync = off\n")
        shutil.copy(directory / "sample.descriptors", cluster.data)
        modules = programs_of(directory, "test/fuzz_codecs/fuzz_*.c")
        return sum((_fuzz_module(cluster, m.with_suffix(".so"), options) for m in modules), Tally())


def run_fuzz(pg_config: str, seed: int | None, seconds: int | None) -> Tally:
    directory = build_standalone(pg_config, "fuzz", "the fuzz targets")
    options = [f"-seed={seed or SEED}", f"-max_total_time={seconds or _SECONDS}"]
    options.append(f"-timeout={_INPUT_SECONDS}")
    programs = programs_of(directory, "test/fuzz/fuzz_*.c")
    total = sum((_fuzz_program(program, options) for program in programs), Tally())
    return (total + _fuzz_modules(pg_config, directory, options)).given_status(0)
