"""TLS and logins, against a broker that demands them."""

import json
import os
import random
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest

import expect
from logins import set_login, wait_for_error
from rig.certificates import Authority
from rig.issuer import CLIENT_ID, CLIENT_SECRET, Issuer
from rig.ports import LOOPBACK
from rig.progress import run_quietly
from rig.secure_broker import APP
from rig.tls_port import TlsPort
from rig.waiting import wait_until
from test_lag import publish_one, wait_for_figures
from topics import Source, numbered, texts

pytest_plugins = ["secure_fixtures"]

REFRESHED = "Refreshed authentication credentials"


def assert_round_trip(db, topic, payload=b"hello"):
    sql = db.connect()
    sql.call("create_subscription", "s", topic.name)
    sql.call("txn_wait", sql.send(topic.name, payload))
    source = Source(topic, "s")
    (received,) = source.take(sql)
    source.wait_until_empty()
    intact = [received.payload] == [m.payload for m in topic.delivered(db)] == [payload]
    assert intact


def assert_kept_secret(db, *secrets):
    """Also makes a call fail, for its error."""
    sql = db.connect()
    with expect.raises(expect.NEW_TRANSACTION_TIMEOUT) as caught, sql.transaction():
        sql.call("txn_begin", timeout="200ms")
    error = caught.value.diag
    views = sql.rows("TABLE pulsar.status") + sql.rows("TABLE pulsar.backlog")
    shown = f"{error.message_primary} {error.message_detail} {error.message_hint} {views}"
    assert [secret for secret in secrets if secret in shown + db.cluster.log()] == []


def oauth2(broker, **options):
    return {
        "oauth2_client_id": CLIENT_ID,
        "oauth2_client_secret": CLIENT_SECRET,
        "oauth2_ca_file": broker.authority.cert_file,
    } | options


@contextmanager
def load(db, topic):
    """Sends and consumes meanwhile; in the end each message must have been applied once."""
    sender, consumer = db.connect(), db.connect()
    sender.call("create_subscription", "s", topic.name)
    stop = threading.Event()
    sent, applied = [], []

    def work():
        while not stop.wait(0.01):
            sent.append(str(len(sent)))
            sender.send(topic.name, sent[-1], key="k")
            with consumer.transaction():
                messages = consumer.poll("s", 100, "0")
                consumer.ack(*messages)
            applied.extend(texts(messages))

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield
        assert worker.is_alive()
    finally:
        stop.set()
        worker.join()
    assert len(sent) > 10
    assert texts(topic.delivered(db)) == sent
    assert applied + Source(topic, "s").remaining(consumer) == sent


def connections(topic):
    """The addresses from which the topic is written and read."""
    stats = topic.stats()
    ends = stats["publishers"] + stats["subscriptions"]["s"]["consumers"]
    return [end["address"] for end in ends]


# TLS


def test_tls_carries_a_chunked_message_both_ways(secure_broker, new_secure_db, secure_topic):
    db = new_secure_db(token=secure_broker.token())
    assert_round_trip(db, secure_topic, random.Random(1).randbytes(12 << 20))


def test_a_token_needs_no_tls(secure_broker, new_secure_db, secure_topic):
    db = new_secure_db({"service_url": secure_broker.service_url}, token=secure_broker.token())
    assert_round_trip(db, secure_topic)


@pytest.mark.parametrize("trusted", ["the system's", "another"])
def test_an_unknown_authority_is_refused_until_it_is_trusted(
    secure_broker, new_secure_db, secure_topic, trusted
):
    other = Authority(secure_broker.files).cert_file
    db = new_secure_db(
        {"tls_ca_file": other if trusted == "another" else None}, token=secure_broker.token()
    )
    wait_for_error(db, "its TLS certificate is not trusted")

    bundle = other.read_text() + secure_broker.authority.cert_file.read_text()
    if trusted == "another":
        secure_broker.write(bundle.replace("\n", "\r\n"), other)
    else:
        path = secure_broker.write(bundle)
        db.connect().execute(f"ALTER SERVER pulsar OPTIONS (ADD tls_ca_file 'file://{path}')")
    assert_round_trip(db, secure_topic)


@pytest.fixture
def system_trusts_the_authority(secure_broker, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(secure_broker.authority.cert_file))


@pytest.mark.private_cluster
def test_the_systems_authorities_are_the_default(
    system_trusts_the_authority, secure_broker, new_secure_db
):
    new_secure_db({"tls_ca_file": None}, token=secure_broker.token()).wait_for_state("running")


def test_the_broker_under_another_name_is_refused(secure_broker, new_secure_db):
    with ExitStack() as held:
        with suppress(OSError):  # The name may stand for this address too.
            held.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", secure_broker.tls_port))
        url = f"pulsar+ssl://localhost:{secure_broker.tls_port}"
        db = new_secure_db({"service_url": url}, token=secure_broker.token())
        wait_for_error(db, 'its TLS certificate is not for host "localhost"')
        db.connect().call("pause")


@pytest.mark.parametrize(
    ("host", "names", "expired", "error"),
    [
        ("localhost", "DNS:other.example", False, 'not for host "localhost"'),
        (LOOPBACK, "DNS:localhost", False, f'not for host "{LOOPBACK}"'),
        (LOOPBACK, f"IP:{LOOPBACK}", True, "not trusted: certificate has expired"),
    ],
    ids=["name", "address", "expired"],
)
def test_an_impostor_is_shown_no_token(secure_broker, new_secure_db, host, names, expired, error):
    identity = secure_broker.authority.issue("localhost", names, expired=expired)
    time.sleep(expired)  # It is good for the second in which it was made.
    with TlsPort(identity) as impostor:
        url = f"pulsar+ssl://{host}:{impostor.port}"
        db = new_secure_db({"service_url": url}, token=secure_broker.token())
        wait_for_error(db, error)
        db.connect().call("pause")
        assert impostor.received == b""


def test_the_host_is_named_in_the_tls_handshake(secure_broker, new_secure_db):
    token = secure_broker.token()
    with TlsPort(secure_broker.authority.issue("broker", "DNS:localhost")) as port:
        db = new_secure_db({"service_url": f"pulsar+ssl://localhost:{port.port}"}, token=token)
        wait_until(lambda: token.encode() in port.received, "the login")
        db.connect().call("pause")
    assert port.names_asked_for == {"localhost"}


def test_the_wrong_scheme_for_a_port_is_explained(secure_broker, new_secure_db):
    token = secure_broker.token()
    without = new_secure_db({"service_url": secure_broker.tls_url.replace("+ssl", "")}, token=token)
    wait_for_error(without, "as a port for TLS does")
    url = secure_broker.service_url.replace("pulsar", "pulsar+ssl")
    wait_for_error(new_secure_db({"service_url": url}, token=token), "as a port without TLS does")


@pytest.mark.private_cluster({"pulsar.broker_timeout": "1s"})
def test_a_tls_handshake_has_a_deadline(new_secure_db, listener):
    db = new_secure_db({"service_url": listener.service_url.replace("pulsar", "pulsar+ssl")})
    wait_for_error(db, "no answer to the TLS handshake")


# Client certificates


@pytest.mark.parametrize("one_file", [False, True], ids=["two files", "one file"])
def test_a_client_certificate_is_a_login(secure_broker, new_secure_db, secure_topic, one_file):
    identity = Authority(secure_broker.files, secure_broker.authority).issue(APP)
    if one_file:
        both = identity.key_file.read_text() + identity.cert_file.read_text()
        db = new_secure_db(tls_cert_file=secure_broker.write(both))
    else:
        db = new_secure_db(tls_cert_file=identity.cert_file, tls_key_file=identity.key_file)
    assert_round_trip(db, secure_topic)


def test_a_refused_certificate_can_be_replaced_on_disk(secure_broker, new_secure_db, secure_topic):
    stranger = Authority(secure_broker.files).issue(APP)
    db = new_secure_db(tls_cert_file=stranger.cert_file, tls_key_file=stranger.key_file)
    wait_for_error(db, "refused the client certificate")

    known = secure_broker.authority.issue(APP)
    known.cert_file.replace(stranger.cert_file)
    wait_for_error(db, "its key does not belong to the certificate")
    known.key_file.replace(stranger.key_file)
    assert_round_trip(db, secure_topic)


def test_a_key_with_a_passphrase_is_refused_without_asking(secure_broker, new_secure_db):
    identity = secure_broker.authority.issue(APP)
    locked = run_quietly(
        ["openssl", "pkey", "-in", identity.key_file, "-aes128", "-passout=pass:word"]
    )
    db = new_secure_db(tls_cert_file=identity.cert_file, tls_key_file=secure_broker.write(locked))
    wait_for_error(db, "one with a passphrase")


# Tokens


def test_commits_wait_for_a_good_login(secure_broker, new_secure_db, secure_topic):
    db = new_secure_db()
    sql = db.connect()
    sql.send(secure_topic.name, "early")
    wait_for_error(db, "the broker requires a login")

    expired = secure_broker.token(lifetime=-60)
    set_login(sql, token=expired)
    wait_for_error(db, "the broker refused the token")
    assert_kept_secret(db, *expired.split(".")[1:])

    sql.execute(
        f"ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (SET token '{secure_broker.token()}')"
    )
    assert texts(secure_topic.delivered(db)) == ["early"]

    set_login(sql)
    wait_for_error(db, "the broker requires a login")


def test_a_login_works_in_the_transaction_that_creates_it(secure_broker, new_database):
    sql = new_database().connect()
    sql.execute("CREATE EXTENSION pg_pulsar")
    with sql.transaction():
        sql.execute(
            "CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar"
            f" OPTIONS (service_url '{secure_broker.service_url}')"
        )
        set_login(sql, token=f"token:{secure_broker.token()}\n")
        sql.call("txn_begin")
        assert sql.call("txn_status") == "open"


def test_a_missing_grant_is_named(secure_broker, new_secure_db, secure_topic):
    role = secure_topic.name
    db = new_secure_db(token=secure_broker.token(role))
    sql = db.connect()
    wait_for_error(db, 'grant on namespace "pulsar/system"')
    with expect.raises(expect.NEW_TRANSACTION_TIMEOUT) as caught, sql.transaction():
        sql.call("txn_begin", timeout="2s")
    assert 'grant on namespace "pulsar/system"' in caught.value.diag.message_detail

    secure_broker.admin.grant("pulsar/system", role)
    wait_for_error(db, "pg_pulsar_witness_")
    secure_broker.admin.grant("public/default", role)
    db.wait_for_state("running")
    assert_round_trip(db, secure_topic)


def test_a_forbidden_topic_blocks_only_itself(secure_broker, new_secure_db, secure_topic):
    namespace = f"public/{secure_topic.name}"
    secure_broker.admin.create_namespace(namespace)
    db = new_secure_db(token=secure_broker.token())
    sql = db.connect()
    forbidden = sql.send(f"{namespace}/t", "a")
    with expect.raises("PS104") as caught:
        sql.call("txn_wait", forbidden)
    assert "grant" in caught.value.diag.message_hint
    sql.call("txn_wait", sql.send(secure_topic.name, "b"))

    secure_broker.admin.grant(namespace, APP)
    sql.wait_for_status(forbidden, "delivered")


@pytest.mark.parametrize(
    "form", ["{}\n", "\ufeff{}\r\n", "\n  token:{} \t\n\n"], ids=["newline", "Windows", "padded"]
)
def test_a_token_file_as_editors_save_it(secure_broker, new_secure_db, form):
    db = new_secure_db(token_file=secure_broker.write(form.format(secure_broker.token())))
    db.wait_for_state("running")


def test_what_is_wrong_with_a_token_file_is_said(secure_broker, new_secure_db):
    token = secure_broker.token()
    path = secure_broker.files / f"{token[-8:]}.missing"
    db = new_secure_db(token_file=path)
    wait_for_error(db, f'could not read file "{path}": No such file or directory')

    for contents, error in [(token.encode("utf-16"), "UTF-16"), (f"{token}\n{token}", "one token")]:
        secure_broker.write(contents, path)
        wait_for_error(db, error)
    assert_kept_secret(db, token)

    path.unlink()
    os.mkfifo(path, 0o644)
    wait_for_error(db, "not a regular file")
    secure_broker.write(token, path)
    db.wait_for_state("running")


@pytest.mark.parametrize("source", ["file", "OAuth2"])
def test_tokens_rotate_under_load(secure_broker, new_secure_db, secure_topic, issuer, source):
    issuer.lifetime = 3
    path = secure_broker.write(secure_broker.token())
    login = {"token_file": path}
    if source == "OAuth2":
        login = oauth2(secure_broker, oauth2_token_url=issuer.token_url)
    db = new_secure_db(token=secure_broker.token())
    db.wait_for_state("running")
    relay, before = db.relay_pid(), secure_broker.log().count(REFRESHED)

    def rotate_until(n_refreshes):
        secure_broker.write(secure_broker.token(lifetime=issuer.lifetime), path)
        return secure_broker.log().count(REFRESHED) >= before + n_refreshes

    rotate_until(0)
    set_login(db.connect(), **login)
    with load(db, secure_topic):
        # The relay has two connections, one for each direction.
        wait_until(lambda: rotate_until(1) and len(connections(secure_topic)) == 2, "a refresh")
        first = connections(secure_topic)
        wait_until(lambda: rotate_until(5), "each connection's token to be renewed again")
        assert connections(secure_topic) == first
        secure_broker.write(secure_broker.token(), path)
    assert db.relay_pid() == relay


def test_a_token_that_lapses_under_load_loses_nothing(secure_broker, new_secure_db, secure_topic):
    path = secure_broker.write(secure_broker.token(lifetime=3))
    db = new_secure_db(token_file=path)
    with load(db, secure_topic):
        wait_for_error(db, "the broker refused the token")
        secure_broker.write(secure_broker.token(), path)


# OAuth2


def test_oauth2_with_discovery_and_a_key_file(secure_broker, new_secure_db, secure_topic, issuer):
    key = {"type": "client_credentials", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    db = new_secure_db(
        oauth2_issuer_url=f"{issuer.url}/",
        oauth2_credentials_file=secure_broker.write(json.dumps(key, indent=2)),
        oauth2_audience="urn:pulsar:shop",
        oauth2_scope="read write",
        oauth2_ca_file=secure_broker.authority.cert_file,
    )
    assert_round_trip(db, secure_topic)

    # One token serves every connection, also those made after a change of options.
    db.connect().execute("ALTER SERVER pulsar OPTIONS (ADD compression 'lz4')")
    secure_topic.delivered(db)
    (form,) = issuer.forms
    assert (form["audience"], form["scope"]) == ("urn:pulsar:shop", "read write")
    assert issuer.tokens[0] not in db.cluster.log()


def test_an_issuer_that_wants_a_basic_login(secure_broker, new_secure_db, secure_topic, issuer):
    issuer.wants_basic_login = True
    login = oauth2(secure_broker, oauth2_issuer_url=issuer.url)
    assert_round_trip(new_secure_db(**login, oauth2_scope="read"), secure_topic)
    assert issuer.forms[1:] == [{"grant_type": "client_credentials", "scope": "read"}]


def test_what_is_wrong_with_oauth2_is_said(secure_broker, new_secure_db, issuer):
    login = oauth2(secure_broker, oauth2_issuer_url=issuer.url)
    db = new_secure_db(**login | {"oauth2_ca_file": None})
    sql = db.connect()
    wait_for_error(db, "certificate")
    assert issuer.forms == []

    set_login(sql, **login | {"oauth2_client_secret": "misremembered"})
    wait_for_error(db, f'OAuth2 token from "{issuer.url}": HTTP status 401, invalid_client')
    assert_kept_secret(db, "misremembered")

    for status, body, error in [
        (200, b"<html>", 'has no "access_token"'),
        (200, b" " * 2**20, "too large"),
        (200, b'{"access_token": "forged"}', "the broker refused the token"),
    ]:
        issuer.answer = (status, body)
        set_login(sql, **login, oauth2_scope=error)
        wait_for_error(db, error)
    issuer.answer = None
    db.wait_for_state("running")


def test_a_secure_issuer_cannot_name_an_insecure_endpoint(secure_broker, new_secure_db, issuer):
    with Issuer(lambda _: "unused") as insecure:
        issuer.token_url = insecure.token_url
        db = new_secure_db(**oauth2(secure_broker, oauth2_issuer_url=issuer.url))
        wait_for_error(db, "its token endpoint does not use TLS")
        assert insecure.forms == []


@pytest.mark.private_cluster({"pulsar.broker_timeout": "3s"})
def test_an_issuer_that_hangs_holds_up_nothing_else(
    secure_broker, new_secure_db, secure_topic, issuer
):
    issuer.is_answering.clear()
    db = new_secure_db(**oauth2(secure_broker, oauth2_token_url=issuer.token_url))
    wait_until(lambda: issuer.forms, "a request for a token")

    db.add_server(secure_broker.service_url, "other")
    sql = db.connect()
    sql.execute(
        f"CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (token '{secure_broker.token()}')"
    )
    sql.call("txn_wait", sql.send(secure_topic.name, "a", server="other"))
    wait_for_error(db, "no answer in time")

    db.restart_relay()
    issuer.is_answering.set()
    db.wait_for_state("running")


def test_the_parameters_of_an_oauth2_url_are_not_repeated(new_secure_db, unreachable_url):
    secret = os.urandom(8).hex()
    url = unreachable_url.replace("pulsar", "http") + "/token"
    db = new_secure_db(
        oauth2_token_url=f"{url}?key={secret}",
        oauth2_client_id=CLIENT_ID,
        oauth2_client_secret=CLIENT_SECRET,
    )
    wait_for_error(db, f'could not get an OAuth2 token from "{url}"')
    assert_kept_secret(db, secret)


# Secrets and files in DDL


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER SERVER pulsar OPTIONS (ADD token '{}')",
        "ALTER SERVER pulsar OPTIONS (ADD oauth2_client_secret '{}')",
        "ALTER SERVER pulsar OPTIONS (SET service_url 'pulsar://app:{}@broker.invalid')",
        "ALTER SERVER pulsar OPTIONS (SET service_url 'pulsar://broker.invalid?token={}')",
        "CREATE USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (token '{}')",
        "CREATE USER MAPPING FOR CURRENT_USER SERVER pulsar OPTIONS (token '{}')",
        "ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (ADD token '{}')",
        "ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (SET token 'Bearer {}')",
        "ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (DROP token, ADD token_file '{}')",
        "DO $$BEGIN ALTER USER MAPPING FOR PUBLIC SERVER pulsar OPTIONS (ADD tokn '{}'); END$$",
        "CREATE USER MAPPING FOR PUBLIC SERVER pulsr OPTIONS (token '{}')",
        "ALTER USER MAPPING FOR PUBLIC SERVER pulsr OPTIONS (SET token '{}')",
        "ALTER SERVER pulsr OPTIONS (ADD token '{}')",
        "CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar OPTIONS (token '{}')",
        "CREATE SERVER other FOREIGN DATA WRAPPER pulsr OPTIONS (token '{}')",
    ],
    ids=numbered(15),
)
def test_a_refused_secret_is_not_repeated(new_secure_db, unreachable_url, statement):
    db = new_secure_db({"service_url": unreachable_url}, token="first")
    secret = os.urandom(8).hex()
    with pytest.raises(psycopg.Error) as caught:
        db.connect().execute(statement.format(secret))
    error = caught.value.diag
    assert error.message_primary in db.cluster.log()
    assert secret not in f"{error.message_primary} {error.message_detail} {db.cluster.log()}"


@pytest.mark.parametrize("how", ["ALTER SERVER", "ALTER ROLE"])
def test_a_file_holds_only_while_a_superuser_owns_the_server(
    secure_broker, new_secure_db, new_database, secure_topic, listener, how
):
    db = new_secure_db({"tls_ca_file": None, "service_url": secure_broker.service_url})
    sql, owner = db.connect(), f"{db.name}_owner"
    sql.execute(f"CREATE ROLE {owner} LOGIN {'SUPERUSER' if how == 'ALTER ROLE' else ''}")
    set_login(sql, token_file=secure_broker.write(secure_broker.token()))
    sql.call("txn_wait", sql.send(secure_topic.name, "before"))

    sql.execute(f"ALTER SERVER pulsar OWNER TO {owner}")
    if how == "ALTER ROLE":
        sql.call("txn_wait", sql.send(secure_topic.name, "before"))
        new_database().connect().execute(f"ALTER ROLE {owner} NOSUPERUSER")
    held_back = sql.send(secure_topic.name, "after")
    wait_for_error(db, 'option "token_file" holds only while a superuser owns server "pulsar"')
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE), sql.transaction():
        sql.call("txn_begin")
    assert sql.call("txn_status", held_back) == "pending"

    repoint = "ALTER SERVER pulsar OPTIONS (SET service_url '{}')"
    user = db.connect(owner)
    user.execute(repoint.format(listener.service_url))
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE), user.transaction():
        user.call("txn_begin")
    user.execute(repoint.format(secure_broker.service_url))
    assert not listener.was_contacted()

    sql.execute("ALTER SERVER pulsar OWNER TO CURRENT_USER")
    assert texts(secure_topic.delivered(db))[-2:] == ["before", "after"]


def test_lag_and_backlog_need_no_superuser(secure_broker, new_secure_db, secure_topic):
    sql = new_secure_db(token=secure_broker.token(APP)).connect()
    sql.call("create_subscription", "s", secure_topic.name)
    first = publish_one(secure_topic)
    wait_for_figures(sql, 1, first)
    sql.call("pause")
    secure_topic.publish(["second"])
    wait_for_figures(sql, 2, first)
