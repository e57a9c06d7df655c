"""ALTER EXTENSION UPDATE from each earlier release: what it makes, keeps, and does not wait for.

test_upgrades_with_data.py follows the data that a release has stored.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

import expect
from acking import advice, observed_acks, set_acks
from linked import INTENT_SEND, RECEIPTS_SEND, WITNESS, WITNESS_SEND, frames, start_relay
from rig.database import Database
from rig.earlier_release import CURRENT, EARLIER, archive_of
from rig.frames import Kind
from rig.progress import run_quietly
from rig.waiting import wait_until
from test_consumers import wait_for
from test_parking import send, start_consumer
from topics import Source, numbered, texts
from upgrading import LARGE_PAYLOADS, update, version_of

pytest_plugins = ["release_fixture"]
pytestmark = pytest.mark.timeout(900)  # The first to run builds the release.

# Lines of a dump that hold OIDs, transaction ids or a random key.
INCIDENTAL = re.compile(r"binary_upgrade_|relfrozenxid|^WHERE oid = |^\\(un)?restrict")

VALID_OPTIONS = "DETAIL:  Valid options in this context are: "

# A release may have made a faulty publish_change trigger in silence.
LATER_WARNINGS = re.compile(
    r"^WARNING:  .*\nDETAIL:  Every change that fires the trigger will fail.\nHINT:  .*\n"
    r"|^WARNING:  txn_cud\(\) returns the number of rows changed.*\nHINT:  .*\n"
    r'|^WARNING:  schema of topic "[^"]*/words" is malformed: .*\nHINT:  .*\n',
    re.M,
)

# What 0.1.0 printed before JSON was encoded, and the view `schemas` had the column `validated`.
BEFORE_ENCODING = [
    (r"takes only json, jsonb or bytea payloads$", "takes only bytea payloads"),
    (
        r"^(\('numbers-partition-0', '1'::jsonb\)): ok$",
        r'\1: 22023 topic "persistent://public/default/numbers-partition-0" takes only bytea'
        " payloads",
    ),
    (r"^(\w+\|persistent://.*)\|f$", r"\1"),
]

# 0.1.0 refused any foreign table's options. Now that is so only until the update.
FOREIGN_TABLE = re.compile(
    r"^(CREATE FOREIGN TABLE nothing .*\n)(ERROR:  a foreign table needs a later .*\nHINT:  .*\n)?",
    re.M,
)
FOREIGN_TABLE_REFUSED = (
    r'\1ERROR:  invalid option "topic"\nDETAIL:  There are no valid options in this context.\n'
)

DUMPED_TABLES = """
    SELECT format('%%s %%s', name::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS dumped (name, condition)
    WHERE extname = %s ORDER BY 1
"""

TABLE_COLUMNS = """
    SELECT relname, array_agg(
        concat_ws(' ', attnum, attname, format_type(atttypid, atttypmod), attnotnull)
        ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relnamespace = 'pulsar'::regnamespace AND relkind = 'r'
    GROUP BY relname
"""

# For each view and public function: an object that depends on it, and rights of the user's choice.
USERS_OBJECTS = """
    CREATE ROLE app;
    CREATE TABLE kept (message pulsar.message);
    INSERT INTO kept (message.key, message.payload) VALUES ('k', 'body');

    SELECT format('CREATE VIEW my_%s AS TABLE pulsar.%1$I', viewname),
        format('REVOKE SELECT ON pulsar.%I FROM PUBLIC', viewname),
        format('GRANT SELECT ON pulsar.%I TO app', viewname)
    FROM pg_views WHERE schemaname = 'pulsar' \\gexec

    SELECT format('CREATE FUNCTION my_%s_%s() RETURNS void BEGIN ATOMIC SELECT pulsar.%1$I(%3$s);'
            ' END', proname, oid,
            (SELECT string_agg('NULL::' || replace(type::regtype::text, '"any"', 'text'), ', ')
             FROM unnest(proargtypes) type)),
        format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', oid::regprocedure),
        format('GRANT EXECUTE ON FUNCTION %s TO app', oid::regprocedure)
    FROM pg_proc
    WHERE pronamespace = 'pulsar'::regnamespace AND prorettype <> 'trigger'::regtype
        AND obj_description(oid, 'pg_proc') NOT LIKE 'internal:%' \\gexec

    CREATE FUNCTION forward(topic text) RETURNS uuid
    BEGIN ATOMIC
        SELECT pulsar.txn_send(topic, (message).payload, (message).key) FROM kept;
    END;
"""


@pytest.fixture
def old_db(release, new_cluster):
    """A database with the earlier release's extension, in a cluster that runs its library."""
    cluster = new_cluster(of=release.installation)
    cluster.start()
    database = Database(cluster, "upgraded")
    database.connect().execute("CREATE EXTENSION pg_pulsar")
    assert version_of(database) == release.version
    yield database
    database.disconnect()


@pytest.fixture
def scripts(installation):
    """The directory in which the test's server looks for the extension's scripts."""
    sharedir = run_quietly([installation.pg_config, "--sharedir"]).strip()
    return Path(f"{installation.destdir}{sharedir}/extension")


def schema_dump(db, *options):
    dump = db.dump("--schema-only", *options)
    return [line for line in dump.splitlines() if not INCIDENTAL.search(line)]


def definition(db):
    """Only this kind of dump spells out an extension's members, with rights and comments."""
    return schema_dump(db, "--binary-upgrade") + db.connect().column(DUMPED_TABLES, "pg_pulsar")


def created(db, version=CURRENT):
    db.connect().execute(f"CREATE EXTENSION pg_pulsar VERSION '{version}'")
    return db


def test_every_earlier_release_has_its_archive():
    """The other tests run once for each, and so would prove nothing of an empty list."""
    assert "0.1.0" in EARLIER
    assert set(archive_of("0.1.0").parent.glob("*.tar.gz")) == set(map(archive_of, EARLIER))


def test_an_updated_installation_equals_a_fresh_one(installation, old_db, new_database):
    fresh = definition(created(new_database()))
    assert any("CREATE FUNCTION pulsar.txn_send" in line for line in fresh)
    old_db.cluster.restart_into(installation)
    update(old_db)
    assert definition(old_db) == fresh


@pytest.mark.parametrize(
    ("difference", "remedy"),
    [
        ("CREATE VIEW pulsar.extra AS SELECT 1", "DROP VIEW pulsar.extra"),
        ("CREATE INDEX extra ON pulsar.inbox ((1))", "DROP INDEX pulsar.extra"),
    ],
)
def test_an_incomplete_update_is_noticed(new_database, scripts, difference, remedy):
    def updated_with(script):
        (scripts / f"pg_pulsar--madeup--{CURRENT}.sql").write_text(script)
        db = created(new_database(), "madeup")
        update(db)
        return definition(db)

    install = (scripts / f"pg_pulsar--{CURRENT}.sql").read_text()
    (scripts / "pg_pulsar--madeup.sql").write_text(f"{install}\n{difference};")
    fresh = definition(created(new_database()))
    assert updated_with("") != fresh
    assert updated_with(remedy) == fresh


def test_released_tables_keep_their_columns(old_db, new_database):
    """Old dumps name them, and ALTER TABLE would wait behind a prepared sender."""
    released = dict(old_db.connect().rows(TABLE_COLUMNS))
    current = dict(created(new_database()).connect().rows(TABLE_COLUMNS))
    assert "journal" in released
    assert {table: current.get(table) for table in released} == released


def test_users_objects_and_rights_survive_the_update(broker, installation, old_db, topic):
    old_db.restore(USERS_OBJECTS)
    before = schema_dump(old_db)
    for sample in ("VIEW public.my_backlog", "public.my_txn_ack_", "pulsar.status FROM PUBLIC"):
        assert any(sample in line for line in before), sample

    old_db.cluster.restart_into(installation)
    update(old_db)
    assert schema_dump(old_db) == before

    old_db.add_server(broker.service_url)
    sql = old_db.connect()
    sql.execute("SELECT forward(%s)", topic.name)
    assert [(message.key, message.text) for message in topic.delivered(old_db)] == [("k", "body")]
    assert sql.column("SELECT server FROM my_status") == ["pulsar"]
    sql.execute("SET ROLE app")
    sql.execute("TABLE pulsar.status")
    sql.execute("SET ROLE pg_monitor")
    with expect.raises(expect.INSUFFICIENT_PRIVILEGE):
        sql.execute("TABLE pulsar.status")


@pytest.mark.tuned_broker
def test_the_update_does_not_wait_for_a_prepared_transaction(
    broker, installation, old_db, new_topic
):
    """It holds locks on the journal, the journal's parts and the inbox."""
    source, topic = Source(new_topic(), "source"), new_topic()
    old_db.add_server(broker.service_url)
    sql = old_db.connect()
    sql.call("create_subscription", source.subscription, source.topic.name)
    source.topic.publish(["a", "b"])
    sql.execute("BEGIN")
    sql.ack(*sql.receive(source.subscription))
    sql.send_all(topic.name, LARGE_PAYLOADS)
    sql.execute("PREPARE TRANSACTION 'p'")

    old_db.cluster.restart_into(installation)
    update(old_db)
    assert topic.delivered(old_db) == []

    sql = old_db.connect()
    sql.execute("COMMIT PREPARED 'p'")
    assert texts(topic.delivered(old_db)) == LARGE_PAYLOADS
    assert source.remaining(sql) == ["b"]


def test_sessions_send_right_through_the_update(broker, installation, old_db, new_topic):
    old_db.add_server(broker.service_url)
    old_db.cluster.restart_into(installation)
    topics = [new_topic(), new_topic()]
    counts = {topic.name: 0 for topic in topics}
    enough = Event()

    def keep_sending(name):
        with closing(old_db.connect()) as session:
            while not enough.is_set():
                txn_id = session.send(name, str(counts[name]))
                counts[name] += 1
                if counts[name] % 20 == 0:
                    session.call("txn_wait", txn_id)

    def wait_for_deliveries(senders):
        goals = {name: count + 50 for name, count in counts.items()}
        wait_until(
            lambda: (
                any(sender.done() for sender in senders)
                or all(counts[name] >= goal for name, goal in goals.items())
            ),
            "the senders to get on",
        )

    with ThreadPoolExecutor(len(topics)) as pool:
        senders = [pool.submit(keep_sending, name) for name in counts]
        try:
            wait_for_deliveries(senders)
            update(old_db)
            wait_for_deliveries(senders)
        finally:
            enough.set()
    for topic, sender in zip(topics, senders, strict=True):
        sender.result()
        assert texts(topic.delivered(old_db)) == numbered(counts[topic.name])


@pytest.mark.parametrize("primary", ["on the earlier library", "updated"])
def test_a_standby_that_got_the_library_first_takes_over(
    broker, installation, release, old_db, new_cluster, topic, primary
):
    old_db.add_server(broker.service_url)
    standby = new_cluster(of=release.installation)
    standby.copy_from(old_db.cluster, standby=True)
    standby.start()
    standby.restart_into(installation)

    sql = old_db.connect()
    sql.call("txn_wait", sql.send(topic.name, "0"))
    sql.call("pause")
    sql.send(topic.name, "1")
    if primary == "updated":
        old_db.cluster.restart_into(installation)
        update(old_db)
    standby.catch_up_with(old_db.cluster)
    replica = old_db.within(standby)
    assert version_of(replica) == version_of(old_db)
    assert replica.status().backlog_count == 1

    old_db.cluster.kill()
    standby.promote()
    sql = replica.connect()
    sql.send(topic.name, "2")
    sql.call("resume")
    assert texts(topic.delivered(replica)) == numbered(3)


@pytest.mark.tuned_broker
def test_a_server_from_0_1_0_keeps_transactional_acks(broker, installation, old_db, new_topic):
    old_db.add_server(broker.service_url)
    assert observed_acks(old_db, new_topic) == "transactional"

    old_db.cluster.restart_into(installation)
    old_db.add_server(broker.service_url, "before_the_update")
    assert observed_acks(old_db, new_topic) == "transactional"
    assert "Run ALTER EXTENSION pg_pulsar UPDATE, and set" in advice(old_db)["coordinator"]

    update(old_db)
    old_db.add_server(broker.service_url, "after_the_update")
    assert observed_acks(old_db, new_topic) == "transactional"
    assert observed_acks(old_db, new_topic, "before_the_update") == "transactional"
    assert observed_acks(old_db, new_topic, "after_the_update") == "plain"
    assert "Set the server's option acks to 'plain'" in advice(old_db)["coordinator"]

    old_db.connect().call("reset")
    assert observed_acks(old_db, new_topic) == "transactional"


@pytest.mark.tuned_broker
@pytest.mark.parametrize("dumped", ["before the update", "after it"])
def test_so_does_one_that_is_restored(
    broker, installation, old_db, new_database, new_topic, dumped
):
    old_db.add_server(broker.service_url)
    if dumped == "after it":
        old_db.cluster.restart_into(installation)
        update(old_db)
    dump = old_db.dump()
    old_db.cluster.stop()

    copy = new_database()
    copy.restore(dump)
    for call in "take_over", "reset":
        copy.connect().call(call)
        assert observed_acks(copy, new_topic) == "transactional", call
        assert advice(copy).keys() == {"coordinator"}


def test_the_option_acks_needs_the_update_and_no_restart(broker, installation, old_db, new_topic):
    old_db.add_server(broker.service_url)
    old_db.cluster.restart_into(installation)
    old_db.wait_for_state("running")
    sql, relay = old_db.connect(), old_db.relay_pid()
    for value in "plain", "transactional":
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE) as caught:
            set_acks(sql, value)
        assert caught.value.diag.message_hint == "Run ALTER EXTENSION pg_pulsar UPDATE."
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
            old_db.add_server(broker.service_url, "second", acks=value)

    update(old_db)
    set_acks(sql, "plain")
    assert observed_acks(old_db, new_topic) == "plain"
    assert advice(old_db) == {}
    assert old_db.relay_pid() == relay


def test_parking_needs_the_update_and_no_restart(broker, installation, old_db, topic):
    old_db.add_server(broker.service_url)
    old_db.cluster.restart_into(installation)
    sql, source = old_db.connect(), Source(topic, "s")
    sql.call("create_subscription", "s", topic.name, start="latest")
    start_consumer(sql, source)
    send(sql, source, "'bad'", 2000)
    wait_for(sql, "last_error LIKE '%UPDATE: no good'")
    relay = old_db.relay_pid()

    update(old_db)
    wait_for(sql, "parked >= 1000 AND last_error = 'no good'")
    assert old_db.relay_pid() == relay


def test_the_other_new_options_need_the_update_too(broker, installation, old_db):
    old_db.cluster.restart_into(installation)
    options = {"delivery": "direct", "pin": "true", "subscription_prefix": "app-"}
    options["batching"] = "by_key"
    for name, value in options.items():
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
            old_db.add_server(broker.service_url, **{name: value})
    update(old_db)
    old_db.add_server(broker.service_url, **options)
    old_db.wait_for_state("running")


def test_an_update_that_is_rolled_back_allows_no_option_acks(broker, installation, old_db):
    old_db.add_server(broker.service_url)
    old_db.cluster.restart_into(installation)
    sql = old_db.connect()
    with sql.transaction(rollback=True):
        sql.execute("ALTER EXTENSION pg_pulsar UPDATE")
        set_acks(sql, "plain")
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        set_acks(sql, "plain")


def test_receipts_are_recorded_from_the_update_on(installation, old_db, link, topic):
    """The earlier library cannot read such a record, and may come back until the update."""

    def deliver(payload):
        sql.wait_for_status(sql.send(topic.name, payload), "delivered")

    old_db.cluster.restart_into(installation)
    start_relay(old_db, link)
    sql, relay = old_db.connect(), old_db.relay_pid()
    deliver("0")
    records = link.frames(frames(Kind.SEND, WITNESS))
    assert all(INTENT_SEND(record) or WITNESS_SEND(record) for record in records)
    assert {record.payload[:5] for record in records} == {b"PGPW\x01"}

    update(old_db)
    deliver("1")
    assert len(link.frames(RECEIPTS_SEND)) == 1
    assert texts(topic.delivered(old_db)) == numbered(2)
    assert old_db.relay_pid() == relay


def test_default_privileges_open_no_table_of_the_update(installation, old_db):
    old_db.cluster.restart_into(installation)
    sql = old_db.connect()
    released = dict(sql.rows(TABLE_COLUMNS))
    sql.execute("""
        CREATE ROLE "An app";
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
        ALTER DEFAULT PRIVILEGES IN SCHEMA pulsar GRANT ALL ON TABLES TO "An app"
    """)
    update(old_db)
    added = dict(sql.rows(TABLE_COLUMNS)).keys() - released.keys()
    assert "server_versions" in added
    any_right = "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER"
    for table in added:
        query = "SELECT has_table_privilege('An app', %s, %s)"
        assert not sql.value(query, f"pulsar.{table}", any_right), table


def test_the_update_brings_encoding_and_no_new_way_to_send(installation, old_db, unreachable_url):
    old_db.cluster.restart_into(installation)
    old_db.add_server(unreachable_url)
    sql = old_db.connect()
    sql.execute("""
        SELECT pulsar.set_schema('t', 'avro', '"int"');
        CREATE ROLE sender; CREATE ROLE other
    """)
    signature = (
        "pulsar.txn_send(text, jsonb, {}, jsonb, text, timestamptz, timestamptz, text, text)"
    )
    sql.execute(f"REVOKE ALL ON FUNCTION {signature.format('text')} FROM PUBLIC")
    sql.execute(f"GRANT EXECUTE ON FUNCTION {signature.format('text')} TO sender")
    send = "SELECT pulsar.txn_send('t', '1'::jsonb)"
    with expect.raises(expect.INVALID_PARAMETER_VALUE):
        sql.execute(send)
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        sql.call("set_schema", "t", "int64")
    sql.execute("SELECT pulsar.txn_send('plain', '1'::jsonb)")
    assert sql.column("SELECT format FROM pulsar.journal") == [1]

    update(old_db)
    assert sql.column("SELECT payload FROM pulsar.backlog_messages(%s)", sql.value(send)) == [b"\2"]
    query = "SELECT has_function_privilege(%s, %s, 'EXECUTE')"
    for key in ("bigint", "uuid"):
        rights = [sql.value(query, role, signature.format(key)) for role in ("sender", "other")]
        assert rights == [True, False]


def without_later_options(line, released):
    """The list of valid options may go on after those that the release had."""
    start = re.escape(released.removesuffix("."))
    is_longer = released.startswith(VALID_OPTIONS) and re.fullmatch(rf"{start}(, \w+)+\.", line)
    return released if is_longer else line


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [("a, b.", True), ("a, b, c, d.", True), ("a.", False), ("a, c, b.", False), ("a, bc.", False)],
)
def test_options_may_only_be_added_at_the_end(options, is_allowed):
    released = f"{VALID_OPTIONS}a, b."
    assert (without_later_options(VALID_OPTIONS + options, released) == released) == is_allowed
    assert without_later_options("a, b, c.", "a, b.") == "a, b, c."


def without_later_columns(results, expected):
    """Where a release selects all of pulsar.status, further columns may follow its own."""
    in_status = False
    for line, released in zip(results, expected, strict=True):
        in_status &= not released.startswith("(")  # The count of rows ends the table.
        is_wider = in_status and re.fullmatch(rf"{re.escape(released)} ?[|+].+", line)
        yield released if is_wider else line
        in_status |= released.startswith("SELECT * FROM pulsar.status ")


def check_regression_tests(release, db, output):
    """Runs the release's own pg_regress files, with the results that it expected."""
    installation = db.cluster.installation
    pgxs = Path(run_quietly([installation.pg_config, "--pgxs"]).strip())
    names = sorted(script.stem for script in release.sources.glob("sql/*.sql"))
    assert "send" in names
    is_updated = version_of(db) != release.version
    run = subprocess.run(
        [
            pgxs.parents[1] / "test/regress/pg_regress",
            *("--use-existing", f"--dbname={db.name}", f"--bindir={installation.bindir}"),
            *(f"--inputdir={release.sources}", f"--outputdir={output}", *names),
        ],
        cwd=output,
        env=db.cluster.environment(),
    )
    for differences in output.glob("regression.diffs"):
        print(differences.read_text())
    assert run.returncode in (0, 1), "which stands for differences"
    for name in names:
        expected = (release.sources / f"expected/{name}.out").read_text().split("\n")
        results = (output / f"results/{name}.out").read_text()
        for now, released in BEFORE_ENCODING if name == "schemas" and is_updated else []:
            results, n_changes = re.subn(now, released, results, flags=re.M)
            assert n_changes > 0, now
        results = FOREIGN_TABLE.sub(FOREIGN_TABLE_REFUSED, results)
        results = LATER_WARNINGS.sub("", results).split("\n")
        assert len(results) == len(expected), name
        results = [line.replace('"keyed", "by_key" and', '"keyed" and') for line in results]
        results = without_later_columns(results, expected)
        assert list(map(without_later_options, results, expected)) == expected, name


@pytest.mark.private_cluster
def test_a_releases_regression_tests_pass_on_a_fresh_installation(release, new_database, tmp_path):
    check_regression_tests(release, created(new_database()), tmp_path)


def test_a_releases_regression_tests_pass_before_the_update(
    installation, release, old_db, tmp_path
):
    old_db.cluster.restart_into(installation)
    check_regression_tests(release, old_db, tmp_path)
