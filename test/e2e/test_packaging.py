"""What a packager relies on."""

import json
import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from rig.cluster import Cluster
from rig.database import Database
from rig.installation import installation_in, scratch_directory
from rig.paths import BUILD, CHECKOUT
from test_readme import check_opening_example

SEMANTIC_VERSION = r"\d+\.\d+\.\d+"
META = json.loads((CHECKOUT / "META.json").read_text())


def make(*arguments, cwd=CHECKOUT):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    return subprocess.run(
        ["make", "-s", *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_meta_json_has_what_pgxn_requires():
    required = {"name", "version", "abstract", "maintainer", "license", "provides", "meta-spec"}
    assert required <= META.keys()
    assert re.fullmatch(SEMANTIC_VERSION, META["version"])
    provided = META["provides"]["pg_pulsar"]
    assert (CHECKOUT / provided["file"]).is_file()
    assert (CHECKOUT / provided["docfile"]).is_file()


def test_the_versions_agree(sql):
    changelog = re.search(
        rf"^## ({SEMANTIC_VERSION})", (CHECKOUT / "CHANGELOG.md").read_text(), re.M
    )
    installed = sql.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_pulsar'")
    assert {META["version"], META["provides"]["pg_pulsar"]["version"], changelog[1]} == {installed}


def test_a_missing_library_is_named_by_its_package(tmp_path):
    result = make("prerequisites", f"PKG_CONFIG_LIBDIR={tmp_path}", "PKG_CONFIG_PATH=")
    assert result.returncode != 0
    assert "libuv1-dev" in result.stderr
    assert "libprotobuf-c-dev" in result.stderr


def test_missing_server_headers_are_named_by_their_package(tmp_path):
    result = make(f"PG_CONFIG={tmp_path / 'pg_config'}")
    assert result.returncode != 0
    assert "postgresql-server-dev-" in result.stderr


def must_make(*arguments, cwd=CHECKOUT):
    result = make(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def unpacked_archive(installation):
    """Built without optimisation, to save time."""
    name = f"pg_pulsar-{META['version']}"
    must_make("dist")
    with scratch_directory("archive") as directory:
        with zipfile.ZipFile(BUILD / f"{name}.zip") as archive:
            for member in archive.infolist():
                Path(archive.extract(member, directory)).chmod(member.external_attr >> 16 or 0o755)
        sources = Path(directory, name)
        must_make(f"PG_CONFIG={installation.pg_config}", "COPT=-O0 -g0", cwd=sources)
        yield sources


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_archive_runs_the_opening_example(broker, judge, installation, unpacked_archive):
    """test_clean_system.py does so without this machine's packages, and for Debian's package."""
    pg_config = installation.pg_config
    with scratch_directory("package") as destdir:
        must_make(f"PG_CONFIG={pg_config}", "install", f"DESTDIR={destdir}", cwd=unpacked_archive)
        with Cluster(installation_in(destdir, pg_config)) as cluster:
            db = Database(cluster, f"test_{os.urandom(6).hex()}")
            check_opening_example(broker, db, judge)
            db.disconnect()


def test_the_debian_source_package_has_this_version():
    must_make("dsc")
    description = (BUILD / f"debian/pg-pulsar_{META['version']}-1.dsc").read_text()
    assert re.search(r"^Binary: postgresql-\d+-pg-pulsar$", description, re.M)
