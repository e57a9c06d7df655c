"""ALTER EXTENSION UPDATE from any earlier version gives what CREATE EXTENSION gives."""

import re
from pathlib import Path

import pytest

from rig.paths import CHECKOUT
from rig.progress import run_quietly

CURRENT, *EARLIER = re.findall(r"^## (\S+)", (CHECKOUT / "CHANGELOG.md").read_text(), re.M)

# Lines of a dump that hold OIDs, transaction ids or a random key.
INCIDENTAL = re.compile(r"binary_upgrade_|relfrozenxid|^WHERE oid = |^\\(un)?restrict")

DUMPED_TABLES = """
    SELECT format('%%s %%s', name::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS dumped (name, condition)
    WHERE extname = %s ORDER BY 1
"""


@pytest.fixture
def scripts(installation):
    """The directory in which the test's server looks for the extension's scripts."""
    sharedir = run_quietly([installation.pg_config, "--sharedir"]).strip()
    return Path(f"{installation.destdir}{sharedir}/extension")


def definition(db, version):
    """Only this kind of dump spells out an extension's members, with rights and comments."""
    session = db.connect()
    session.execute(f"CREATE EXTENSION pg_pulsar VERSION '{version}'")
    session.execute("ALTER EXTENSION pg_pulsar UPDATE")
    dump = db.cluster.run_as_owner("pg_dump", "--binary-upgrade", "--schema-only", db.name)
    lines = [line for line in dump.splitlines() if not INCIDENTAL.search(line)]
    return lines + session.column(DUMPED_TABLES, "pg_pulsar")


def test_each_earlier_version_updates_to_this_one(new_database, scripts):
    fresh = definition(new_database(), CURRENT)
    assert any("CREATE FUNCTION pulsar.txn_send" in line for line in fresh)
    for version in EARLIER:
        name = f"pg_pulsar--{version}.sql"
        (scripts / name).write_text((CHECKOUT / "test/releases" / name).read_text())
        assert definition(new_database(), version) == fresh, version


@pytest.mark.parametrize(
    ("difference", "update"),
    [
        ("CREATE VIEW pulsar.extra AS SELECT 1", "DROP VIEW pulsar.extra"),
        ("CREATE INDEX extra ON pulsar.inbox ((1))", "DROP INDEX pulsar.extra"),
    ],
)
def test_an_incomplete_update_is_noticed(new_database, scripts, difference, update):
    install = (scripts / f"pg_pulsar--{CURRENT}.sql").read_text()
    (scripts / "pg_pulsar--madeup.sql").write_text(f"{install}\n{difference};")
    update_script = scripts / f"pg_pulsar--madeup--{CURRENT}.sql"
    fresh = definition(new_database(), CURRENT)

    update_script.write_text("")
    assert definition(new_database(), "madeup") != fresh
    update_script.write_text(update)
    assert definition(new_database(), "madeup") == fresh
