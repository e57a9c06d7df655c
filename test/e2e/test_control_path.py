"""PostgreSQL 18 loads the extension from a directory of its own, as CloudNativePG mounts one."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from correlated import NAMES, add, commit, holder, names
from rig.installation import scratch_directory
from rig.progress import run_quietly
from rig.sanitizers import preload_sanitizers, sanitizing
from test_consumers import WORKERS, applied, consume, define_handler
from test_readme import check_opening_example


@pytest.fixture
def mount(installation):
    """Laid out as the README says, and not writable."""
    staged = run_quietly([installation.pg_config, "--pkglibdir", "--sharedir"]).splitlines()
    pkglibdir, sharedir = (Path(f"{installation.destdir}{path}") for path in staged)
    with scratch_directory("mount") as name:
        directory = Path(name)
        for source, target in (pkglibdir, "lib"), (sharedir / "extension", "share/extension"):
            (directory / target).mkdir(parents=True)
            for file in source.glob("pg_pulsar*"):
                shutil.copy(file, directory / target)
        run_quietly(["chmod", "-R", "a=rX", directory])
        yield directory


@pytest.fixture
def plain_server(installation):
    """An installation whose server has only PostgreSQL's own files."""
    with scratch_directory("server") as name:
        Path(name).chmod(0o755)
        postgres = Path(name, "postgres")
        postgres.symlink_to(installation.bindir / "postgres")
        if sanitizing():
            preload_sanitizers(postgres)
        yield replace(installation, postgres=postgres)


@pytest.fixture
def cluster(mount, plain_server, new_cluster):
    settings = {
        "dynamic_library_path": f"$libdir:{mount}/lib",
        "extension_control_path": f"$system:{mount}/share",
    }
    started = new_cluster(settings, of=plain_server)
    started.start()
    return started


def libraries_of(pid):
    mappings = Path(f"/proc/{pid}/maps").read_text().split()
    return {Path(word) for word in mappings if word.endswith("pg_pulsar.so")}


def test_the_opening_example(broker, new_database, judge, mount):
    db = new_database()
    check_opening_example(broker, db, judge)
    assert libraries_of(db.relay_pid()) == {mount / "lib/pg_pulsar.so"}


def test_each_other_kind_of_worker_finds_the_library(db, sql, source, mount):
    library = {mount / "lib/pg_pulsar.so"}
    define_handler(sql)
    consume(sql, source, ["one"])
    assert applied(sql, source) == ["one"]
    assert libraries_of(sql.value(WORKERS, db.name)) == library

    sql.execute(NAMES)
    add(sql, "A")
    assert libraries_of(holder(db)) == library
    commit(sql)
    assert names(db) == ["A"]

    sql.execute("SET debug_parallel_query = on")
    plan = sql.column("EXPLAIN ANALYZE SELECT pulsar.as_text(name::bytea) FROM names")
    assert "Workers Launched: 1" in "".join(plan)


def test_the_update_script_is_found(new_database):
    query = """SELECT path FROM pg_extension_update_paths('pg_pulsar')
               WHERE source = '0.1.0' AND target = '0.2.0'"""
    assert new_database().connect().column(query) == ["0.1.0--0.2.0"]
