"""Fixtures. Tests share one broker and, within a process, one cluster. Each has its own database
and topics.

A test that stops a server, or needs other settings, asks for its own with a mark:

    @pytest.mark.private_broker(maxMessageSize="1024")
    @pytest.mark.private_cluster({"pulsar.broker_timeout": "1s"})

Brokers have Pulsar's default threads. Acknowledgements inside Pulsar transactions can hang those,
so a test that has any gets a second shared broker, or tunes its private one, with one of these:

    @pytest.mark.tuned_broker
    @pytest.mark.transactional_acks  # Which also gives the server of `db` that option.

A test with this mark runs a second time, with delivery 'direct' for the server of `db`:

    @pytest.mark.both_modes

One with this mark runs only with `scripts/test --long`, or with arguments for pytest:

    @pytest.mark.long
"""

import os
import shutil
import socket
import uuid
from contextlib import ExitStack, closing

import pytest

import tuning
from linked import show_frames
from mirroring import Mirror
from rig.broker import Broker, ExistingBroker
from rig.cluster import Cluster, forget_libpq_variables
from rig.database import Database
from rig.installation import staged_installation
from rig.judge import Judge
from rig.link import Link
from rig.listener import Listener
from rig.namespace import Namespace
from rig.ports import LOOPBACK
from rig.processes import unwind_on_signals
from scheduling import arrange_for_workers
from topics import Source, Topic


def pytest_configure(config):
    config.addinivalue_line("markers", "private_broker(settings): a broker for this test alone")
    config.addinivalue_line("markers", "private_cluster(settings): a cluster for this test alone")
    config.addinivalue_line("markers", "tuned_broker: one that is safe for pending acks")
    config.addinivalue_line("markers", "transactional_acks: that, and acks 'transactional'")
    config.addinivalue_line("markers", "both_modes: once more, with delivery 'direct'")
    config.addinivalue_line("markers", "long: left out of the default run")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(tuning.Controller())
    forget_libpq_variables()
    unwind_on_signals()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_modes") and "delivery" in metafunc.fixturenames:
        metafunc.parametrize("delivery", ["transactional", "direct"])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        arrange_for_workers(items)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    if hasattr(session.config, "workerinput"):
        tuning.ask_controller(session.config, session.items)


def unique(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def settings_of(mark):
    return dict(*mark.args, **mark.kwargs)


@pytest.fixture(scope="session")
def installation():
    pg_config = os.environ.get("PG_CONFIG") or shutil.which("pg_config") or "pg_config"
    with staged_installation(pg_config) as staged:
        yield staged


@pytest.fixture(scope="session")
def shared_broker():
    if service_url := os.environ.get("PULSAR_SERVICE_URL"):
        yield ExistingBroker(service_url, os.environ["PULSAR_ADMIN_URL"])
    else:
        with Broker() as started:
            yield started


@pytest.fixture(scope="session")
def shared_tuned_broker(request):
    """Only for tests that have one of the marks."""
    with tuning.started_or_joined(request.config) as shared:
        yield shared


@pytest.fixture(scope="session")
def shared_cluster(installation):
    with Cluster(installation) as started:
        yield started
        started.stop()
        check_log(started)


@pytest.fixture(scope="session")
def template_cluster(installation):
    """It is never started."""
    with closing(Cluster(installation)) as template:
        yield template


@pytest.fixture
def broker(request):
    if mark := request.node.get_closest_marker("private_broker"):
        with Broker(tuning.threads_for(request.node) | settings_of(mark)) as private:
            yield private
    elif tuning.needs_tuning(request.node):
        yield request.getfixturevalue("shared_tuned_broker")
    else:
        yield request.getfixturevalue("shared_broker")


@pytest.fixture
def unreachable_url():
    """A port that refuses connections, held so that nothing else can listen there."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        yield f"pulsar://{LOOPBACK}:{held.getsockname()[1]}"


@pytest.fixture
def link(broker):
    """A faulty link to the broker, whose last frames go into a failure's report."""
    with Link(broker.service_url) as opened:
        yield opened
        show_frames(opened)


@pytest.fixture
def listener():
    """A port that takes connections and never answers."""
    with closing(Listener()) as listening:
        yield listening


@pytest.fixture
def cluster(request, installation):
    """Fails the test if the server crashed, and adds the server's log to a failure's report."""
    if mark := request.node.get_closest_marker("private_cluster"):
        with closing(Cluster(installation, settings_of(mark))) as private:
            private.copy_files_of(request.getfixturevalue("template_cluster"))
            private.start()
            yield private
            private.stop()
            check_log(private)
    else:
        shared = request.getfixturevalue("shared_cluster")
        if not shared.running:  # One test's crash should not fail all the others.
            shared.start()
        shared.wait_until_ready()
        yield shared
        check_log(shared)


def check_log(cluster):
    """Each check starts where the last one ended, so that no crash falls between two tests."""
    position, cluster.log_checked = cluster.log_checked, cluster.log_position()
    print(cluster.log(position)[-20_000:])
    assert cluster.crashes(position) == []


@pytest.fixture
def new_cluster(installation):
    """Makes further clusters, not yet started, and checks their logs as `cluster` does."""
    with ExitStack() as cleanup:

        def create(settings=None, *, of=installation):
            created = Cluster(of, settings)
            cleanup.callback(check_and_close, created)
            return created

        yield create


def check_and_close(cluster):
    with closing(cluster):
        check_log(cluster)


@pytest.fixture
def new_standby(cluster, new_cluster):
    """Starts streaming standbys of `cluster`, under the name `standby`."""

    def create():
        standby = new_cluster(cluster.settings | {"cluster_name": "standby"})
        standby.copy_from(cluster, standby=True)
        standby.start()
        return standby

    return create


@pytest.fixture
def new_database(request, cluster):
    """Makes empty databases, without the extension."""
    databases = []

    def create(options=""):
        databases.append(Database(cluster, unique("test"), options))
        return databases[-1]

    yield create
    for database in databases:
        if request.node.get_closest_marker("private_cluster"):
            database.disconnect()  # The cluster goes as a whole, and may be in no state to serve.
        else:
            database.drop()


@pytest.fixture
def delivery():
    return "transactional"


@pytest.fixture
def server_options(request, delivery):
    """Those that the test's marks ask for."""
    if delivery == "direct":
        return {"delivery": delivery}
    return {"acks": "transactional"} if tuning.has_transactional_acks(request.node) else {}


@pytest.fixture
def db(broker, new_database, server_options):
    """A database with the extension, and the server `pulsar`."""
    database = new_database()
    database.add_server(broker.service_url, **server_options)
    return database


@pytest.fixture
def sql(db):
    """A session in `db`; `db.connect()` gives more."""
    return db.connect()


@pytest.fixture
def judge(broker):
    with closing(Judge(broker.service_url)) as opened:
        yield opened


@pytest.fixture
def new_topic(broker, judge):
    """Makes topics with unique names. One without partitions is created by its first use."""

    def create(partitions=0, namespace=None):
        name = namespace.topic(unique("topic")) if namespace else unique("topic")
        if partitions:
            broker.admin.create_topic(name, partitions)
        return Topic(name, judge, broker.admin)

    return create


@pytest.fixture
def namespace(broker):
    """A namespace whose policies the test may change."""
    return Namespace(broker.admin, f"public/{unique('namespace')}")


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def new_source(db, new_topic):
    """Makes topics that `db` subscribes to; the options are create_subscription's."""

    def create(partitions=0, **options):
        source = Source(new_topic(partitions), unique("subscription"))
        db.connect().call("create_subscription", source.subscription, source.topic.name, **options)
        return source

    return create


@pytest.fixture
def source(new_source):
    return new_source()


@pytest.fixture
def new_mirror(db, broker, new_database, new_topic):
    """Makes a second database, which subscribes to a topic for a table of `db`."""

    def create(partitions=0, namespace=None):
        copy = new_database()
        copy.add_server(broker.service_url)
        return Mirror(db, copy, new_topic(partitions, namespace))

    return create
