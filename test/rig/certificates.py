"""Throwaway certificate authorities, made with the openssl program."""

import ssl
import uuid
from dataclasses import dataclass
from pathlib import Path

from rig.progress import run_quietly


@dataclass(frozen=True)
class Identity:
    """PEM files that anyone can read. The certificate's holds any intermediate ones too."""

    cert_file: Path
    key_file: Path

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert_file, self.key_file)
        return context


class Authority:
    """Keeps its files in `directory`. Without a `parent` it is a root."""

    def __init__(self, directory: Path, parent: "Authority | None" = None) -> None:
        self._directory = directory
        self._is_root = parent is None
        name = f"authority {uuid.uuid4().hex}"
        self._own = self._make(name, "basicConstraints=critical,CA:true", parent, days=2)
        self.cert_file = self._own.cert_file

    def issue(self, name: str, hosts: str = "", *, expired: bool = False) -> Identity:
        """`name` is the role for a broker. `hosts` is as in "DNS:localhost,IP:127.0.0.1"."""
        extension = f"subjectAltName={hosts}" if hosts else "basicConstraints=CA:false"
        return self._make(name, extension, self, days=0 if expired else 2)

    def _make(self, name: str, extension: str, signer: "Authority | None", days: int) -> Identity:
        stem = self._directory / uuid.uuid4().hex
        made = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        request, extensions = stem.with_suffix(".csr"), stem.with_suffix(".ext")
        extensions.write_text(extension)
        _openssl(
            *("req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", f"/CN={name}", "-keyout", made.key_file, "-out", request),
        )
        _openssl(
            *("x509", "-req", "-in", request, "-extfile", extensions, "-days", str(days)),
            *("-set_serial", str(uuid.uuid4().int), "-out", made.cert_file),
            *(signer._signing_options() if signer else ("-signkey", made.key_file)),
        )
        if signer and not signer._is_root:
            made.cert_file.write_text(made.cert_file.read_text() + signer.cert_file.read_text())
        for path in (made.cert_file, made.key_file):
            path.chmod(0o644)
        return made

    def _signing_options(self) -> list[str | Path]:
        return ["-CA", self._own.cert_file, "-CAkey", self._own.key_file]


def _openssl(*arguments: str | Path) -> None:
    run_quietly(["openssl", *arguments])
