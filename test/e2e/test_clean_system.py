"""Both ways of installing, on a Debian system that has nothing but what they ask for."""

import json
import os
import re
import shutil
import uuid

import pytest

from rig.debian_tree import bootstrapped
from rig.paths import BUILD, CHECKOUT
from test_packaging import META, must_make
from test_readme import prepare_opening_example

# Left out rather than skipped, as the other long runs are.
__test__ = bool(os.environ.get("PG_PULSAR_PACKAGES"))

pytestmark = pytest.mark.timeout(3600)

NAME = f"pg_pulsar-{META['version']}"

RUN_EXAMPLE = """
    version=$(ls /usr/lib/postgresql)
    echo "listen_addresses = ''" >>"/etc/postgresql/$version/main/postgresql.conf"
    pg_conftool "$version" main set shared_preload_libraries pg_pulsar
    pg_ctlcluster "$version" main start </dev/null
    cd /
    runuser -u postgres -- psql --no-psqlrc --set=ON_ERROR_STOP=1 >&2
    runuser -u postgres -- psql -Atc 'SELECT pulsar.txn_wait(id) FROM pulsar.backlog' >&2
    runuser -u postgres -- psql -Atc 'TABLE invoices'
    pg_ctlcluster "$version" main stop"""


@pytest.fixture(scope="module")
def clean():
    with bootstrapped() as tree:
        yield tree


def check_example(tree, broker, judge):
    example, _, invoices = prepare_opening_example(broker, f"test_{uuid.uuid4().hex}", judge)
    assert json.loads(tree.run(RUN_EXAMPLE, example)) == {"order": 7}
    assert [json.loads(message.text) for message in judge.first(invoices.name)] == [{"total": 42}]


def test_the_debian_package(broker, judge, clean):
    must_make("dsc")
    with clean.copy() as builder, clean.copy() as target:
        shutil.copytree(BUILD / "debian", builder.root / "source")
        builder.run("""
            apt-get install dpkg-dev
            dpkg-source --extract source/*.dsc build
            cd build
            apt-get build-dep .
            pg_buildext updatecontrol
            dpkg-buildpackage --build=binary --no-sign""")
        (package,) = builder.root.glob(f"postgresql-*-pg-pulsar_{META['version']}-1_*.deb")
        shutil.copy(package, target.root / "package.deb")
        target.run("dpkg --unpack package.deb; apt-get install --fix-broken --no-remove")
        assert not (target.root / "usr/bin/gcc").exists()
        check_example(target, broker, judge)


def test_the_pgxn_archive(broker, judge, clean):
    """With the README's own commands."""
    readme = (CHECKOUT / "README.md").read_text()
    commands = re.search(r"^## Installing\n.*?^```sh\n(.*?)^```", readme, re.M | re.S)[1]
    must_make("dist")
    with clean.copy() as target:
        shutil.copy(BUILD / f"{NAME}.zip", target.root)
        target.run(f"apt-get install postgresql unzip; unzip -q {NAME}.zip")
        (version,) = target.run("ls /usr/lib/postgresql").split()
        commands = commands.replace("sudo ", "").replace("-dev-15", f"-dev-{version}")
        target.run(f"cd {NAME}\n{commands}")
        check_example(target, broker, judge)
