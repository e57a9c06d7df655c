"""Fixtures around a broker with TLS and logins: `pytest_plugins = ["secure_fixtures"]`."""

import uuid
from contextlib import closing

import pytest

from logins import create_with_options, set_login
from rig.issuer import Issuer
from rig.judge import Judge
from rig.secure_broker import ADMIN, SecureBroker
from topics import Topic


@pytest.fixture(scope="module")
def secure_broker():
    with SecureBroker() as started:
        yield started


@pytest.fixture
def secure_topic(secure_broker):
    with closing(Judge(secure_broker.service_url, secure_broker.token(ADMIN))) as judge:
        yield Topic(f"topic_{uuid.uuid4().hex}", judge, secure_broker.admin)


@pytest.fixture
def issuer(secure_broker):
    """Grants tokens that the secure broker takes, over HTTPS, trusted as the broker is."""
    tls = secure_broker.authority.issue("issuer", "IP:127.0.0.1").server_context()
    with Issuer(lambda lifetime: secure_broker.token(lifetime=lifetime), tls) as started:
        yield started


@pytest.fixture
def new_secure_db(secure_broker, new_database):
    """Makes databases whose server leads to the secure broker's TLS port, and trusts it.

    `server` overrides the server's options, with None for none; the rest are the user mapping's.
    """

    def create(server=None, **login):
        options = {
            "service_url": secure_broker.tls_url,
            "tls_ca_file": secure_broker.authority.cert_file,
        } | (server or {})
        db = new_database()
        with closing(db.connect()) as session, session.transaction():
            session.execute("CREATE EXTENSION pg_pulsar")
            create_with_options(session, "SERVER pulsar FOREIGN DATA WRAPPER pulsar", options)
            set_login(session, **login)
        return db

    return create
