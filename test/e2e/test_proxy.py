"""Through Pulsar's proxy, with TLS and logins. test_cluster.py has one before two brokers."""

import uuid

import pytest

import expect
from rig.certificates import Authority
from rig.namespace import Namespace
from rig.pulsar_proxy import PulsarProxy
from rig.secure_broker import APP, SecureBroker
from topics import Source, texts

pytest_plugins = ["secure_fixtures"]

PROXY_ROLE = "proxy"


@pytest.fixture(scope="module")
def secure_broker():
    with SecureBroker({"proxyRoles": PROXY_ROLE, "authenticateOriginalAuthData": "true"}) as broker:
        broker.grant_basics(PROXY_ROLE)
        yield broker


@pytest.fixture(scope="module")
def proxy(secure_broker):
    """Its certificate names only "localhost", and comes from an intermediate authority."""
    shared = ("authenticationEnabled", "tokenSecretKey", "brokerClientAuthenticationPlugin")
    settings = {name: secure_broker.settings[name] for name in shared} | {
        "authenticationProviders": secure_broker.settings["authenticationProviders"].split(",")[0],
        "brokerClientAuthenticationParameters": f"token:{secure_broker.token(PROXY_ROLE)}",
        "forwardAuthorizationCredentials": "true",
    }
    intermediate = Authority(secure_broker.files, secure_broker.authority)
    identity = intermediate.issue("proxy", "DNS:localhost")
    with PulsarProxy([secure_broker.service_url], settings, identity) as started:
        yield started


@pytest.fixture
def db(secure_broker, proxy, new_secure_db, server_options):
    url = f"pulsar+ssl://localhost:{proxy.tls_port}"
    return new_secure_db({"service_url": url, **server_options}, token=secure_broker.token())


@pytest.mark.both_modes
def test_a_proxy_is_verified_by_name_through_an_intermediate_authority(db, sql, secure_topic):
    sql.call("create_subscription", "s", secure_topic.name)
    sql.call("txn_wait", sql.send(secure_topic.name, "hello"))
    assert texts(Source(secure_topic, "s").take(sql)) == ["hello"]


def test_a_pattern_is_listed_through_it_for_an_ordinary_login(sql, secure_topic):
    sql.call("txn_wait", sql.send(secure_topic.name, "hello"))
    sql.call("subscribe", "s", pattern=f"{secure_topic.name}*")
    assert texts(Source(secure_topic, "s").take(sql)) == ["hello"]


# A refusal that went unnoticed would end in a timeout, and now that outlasts the test.
@pytest.mark.private_cluster({"pulsar.broker_timeout": "10min"})
@pytest.mark.both_modes
@pytest.mark.parametrize("trouble", ["missing", "forbidden"])
def test_a_refused_topic_fails_at_once_and_holds_up_no_other(
    secure_broker, db, sql, secure_topic, trouble
):
    namespace = Namespace(secure_broker.admin, f"public/{uuid.uuid4().hex}")
    secure_broker.admin.grant(namespace.name, PROXY_ROLE)
    namespace.forbid_topic_creation()
    if trouble == "missing":
        secure_broker.admin.grant(namespace.name, APP)
    sqlstate = expect.TOPIC_NOT_FOUND if trouble == "missing" else "PS104"

    with expect.raises(sqlstate):
        sql.call("create_subscription", "s", namespace.topic("refused"))
    refused = sql.send(namespace.topic("refused"), "refused")
    sql.call("txn_wait", sql.send(secure_topic.name, "healthy"))
    with expect.raises(sqlstate):
        sql.call("txn_wait", refused)
    assert (secure_topic.texts(), db.status().redos) == (["healthy"], 0)
