"""What a packager relies on."""

import json
import os
import re
import subprocess

from rig.paths import CHECKOUT

SEMANTIC_VERSION = r"\d+\.\d+\.\d+"


def make(*arguments):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    return subprocess.run(
        ["make", "-s", *arguments], cwd=CHECKOUT, env=environment, capture_output=True, text=True
    )


def test_meta_json_has_what_pgxn_requires():
    meta = json.loads((CHECKOUT / "META.json").read_text())
    required = {"name", "version", "abstract", "maintainer", "license", "provides", "meta-spec"}
    assert required <= meta.keys()
    assert re.fullmatch(SEMANTIC_VERSION, meta["version"])
    provided = meta["provides"]["pg_pulsar"]
    assert (CHECKOUT / provided["file"]).is_file()
    assert (CHECKOUT / provided["docfile"]).is_file()


def test_the_versions_agree(sql):
    meta = json.loads((CHECKOUT / "META.json").read_text())
    changelog = re.search(
        rf"^## ({SEMANTIC_VERSION})", (CHECKOUT / "CHANGELOG.md").read_text(), re.M
    )
    installed = sql.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_pulsar'")
    assert {meta["version"], meta["provides"]["pg_pulsar"]["version"], changelog[1]} == {installed}


def test_a_missing_library_is_named_by_its_package(tmp_path):
    result = make("prerequisites", f"PKG_CONFIG_LIBDIR={tmp_path}", "PKG_CONFIG_PATH=")
    assert result.returncode != 0
    assert "libuv1-dev" in result.stderr
    assert "libprotobuf-c-dev" in result.stderr


def test_missing_server_headers_are_named_by_their_package(tmp_path):
    result = make(f"PG_CONFIG={tmp_path / 'pg_config'}")
    assert result.returncode != 0
    assert "postgresql-server-dev-" in result.stderr
