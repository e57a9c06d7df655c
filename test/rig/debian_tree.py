"""A clean Debian system in a directory, of this machine's release. It takes root."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.errors import RigError
from rig.installation import scratch_directory
from rig.progress import run_quietly

_ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "LC_ALL": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}

_FILES = {
    "usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",  # No package starts a server.
    "etc/apt/apt.conf.d/rig": 'APT::Install-Recommends "false";\nAPT::Get::Assume-Yes "true";\n',
    "etc/dpkg/dpkg.cfg.d/rig": "force-unsafe-io\n",
}


@dataclass(frozen=True)
class DebianTree:
    root: Path

    def run(self, script: str, given: str = "") -> str:
        """Its mounts and processes end with the script. The network is this machine's."""
        isolation = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = [*isolation, f"--root={self.root}", "sh", "-euc", script]
        result = subprocess.run(
            command, input=given, env=_ENVIRONMENT, capture_output=True, text=True
        )
        if result.returncode != 0:
            output = result.stdout[-12000:] + result.stderr[-1000:]
            raise RigError(f"this failed:\n{script}\n{output}")
        return result.stdout

    @contextmanager
    def copy(self) -> Iterator["DebianTree"]:
        with scratch_directory("debian") as directory:
            run_quietly(["cp", "--archive", self.root, f"{directory}/root"])
            yield DebianTree(Path(directory, "root"))


def _release_and_mirror() -> tuple[str, str]:
    release = run_quietly(["sh", "-c", ". /etc/os-release && echo $VERSION_CODENAME"]).strip()
    targets = ["Identifier: Packages", "Component: main", f"Release: {release}"]
    mirrors = run_quietly(["apt-get", "indextargets", "--format", "$(REPO_URI)", *targets]).split()
    if not mirrors:
        raise RigError(f"apt has no source for the release '{release}'")
    return release, mirrors[0]


@contextmanager
def bootstrapped() -> Iterator[DebianTree]:
    release, mirror = _release_and_mirror()
    with scratch_directory("debian") as directory:
        root = Path(directory, "root")
        debootstrap = ["debootstrap", "--variant=minbase", release, str(root), mirror]
        run_quietly(["unshare", "--mount", *debootstrap])
        shutil.copy("/etc/hosts", root / "etc")
        for name, text in _FILES.items():
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        tree = DebianTree(root)
        tree.run("apt-get update")
        yield tree
