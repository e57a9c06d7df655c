"""Correlation ids with a second cluster as a datasource, and kills during two-phase commit."""

import uuid
from contextlib import closing, suppress

import psycopg
import pytest

import expect
from correlated import (
    CANNOT_CONNECT,
    CONNECTION_FAILURE,
    DEADLOCK,
    NAMES,
    PASSWORD_REQUIRED,
    RESOLUTION_UNKNOWN,
    add,
    add_datasource,
    ask,
    commit,
    cud,
    holder,
    in_background,
    names,
    prepared,
    roll_back,
    states,
    wait_for_waiters,
)
from rig.cluster import Cluster
from rig.database import Database
from rig.tollgate import Tollgate
from rig.waiting import PATIENCE, wait_until
from topics import texts

END_REMOTE_SESSIONS = (
    "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
    " WHERE datname = current_database() AND application_name = 'pg_pulsar'"
)


@pytest.fixture(scope="module")
def shared_cluster(installation):
    """These tests kill the local cluster too, so the module has its own."""
    with Cluster(installation) as started:
        yield started


@pytest.fixture(scope="module")
def remote_cluster(installation):
    with Cluster(installation, {"shared_preload_libraries": ""}) as started:
        rules = started.data / "pg_hba.conf"
        rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
        started.configure({})
        yield started


def with_names(cluster):
    database = Database(cluster, f"remote_{uuid.uuid4().hex[:12]}")
    database.connect().execute(NAMES)
    return database


@pytest.fixture
def remote(remote_cluster):
    if not remote_cluster.running:
        remote_cluster.start()
    database = with_names(remote_cluster)
    yield database
    database.disconnect()


@pytest.fixture
def gate(remote):
    with closing(Tollgate(remote.cluster)) as opened:
        yield opened


@pytest.fixture
def sql(db, sql, remote, gate):
    sql.execute(NAMES)
    add_datasource(db, "far", remote, gate=gate)
    return sql


def add_everywhere(session, topic, name="A"):
    add(session, name)
    add(session, name, datasource="far")
    session.send(topic.name, name, correlation_id="t1")


def wait_until_resolved(db):
    query = "SELECT id FROM pulsar.correlations WHERE unresolved <> '{}'"
    wait_until(lambda: not ask(db, query), "the resolver")


def expect_everywhere(db, remote, topic, expected):
    wait_until_resolved(db)
    assert prepared(remote) == []
    assert names(db) == names(remote) == texts(topic.delivered(db)) == expected


def test_rows_in_three_databases_and_messages_commit_together(db, sql, remote, topic):
    other = with_names(remote.cluster)
    add_datasource(db, "linked", other, wrapper="dblink_fdw")
    for ending, expected in (roll_back, []), (commit, ["A", "B"]):
        for name in "A", "B":
            add_everywhere(db.connect(), topic, name)
            add(sql, name, datasource="linked")
        assert names(db) == names(remote) == names(other) == []
        ending(sql)
        assert (names(remote), names(other), prepared(other)) == (expected, expected, [])
        expect_everywhere(db, remote, topic, expected)


def test_a_statement_without_an_id_commits_with_its_typed_parameters(sql, remote):
    remote.connect().execute("""
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE typed (i int, n int, d date, b bytea, m mood, t text)""")
    sql.execute("CREATE TYPE mood AS ENUM ('calm'); SET datestyle = 'SQL, DMY'")
    with sql.transaction(rollback=True):
        changed = sql.value(
            "SELECT pulsar.txn_cud('far', 'INSERT INTO typed SELECT ?, ?, ?, ?, ?, ?"
            " FROM generate_series(1, ?) RETURNING i', '42', NULL::int, date '2020-02-01',"
            r" '\x00ff'::bytea, 'calm'::mood, repeat('ż''', 500000), 2)"
        )
    assert changed == 2
    row = ask(remote, "SELECT DISTINCT (i, n, d, b, m, length(t))::text FROM typed")
    assert row == [r'(42,,2020-02-01,"\\x00ff",calm,1000000)']


def test_a_failed_remote_call_undoes_only_itself(db, sql, remote):
    sql.execute("""
        CREATE PROCEDURE add_far(name text, fails boolean) LANGUAGE plpgsql AS $$
        BEGIN
            BEGIN
                PERFORM pulsar.txn_cud('far', 'INSERT INTO names VALUES (?)', 'caught', 't1');
                RAISE division_by_zero;
            EXCEPTION WHEN division_by_zero THEN END;
            PERFORM pulsar.txn_cud('far', 'INSERT INTO names VALUES (?)', name, 't1');
            IF fails THEN RAISE division_by_zero; END IF;
        END $$""")
    add(sql, "A", datasource="far")
    with expect.raises(expect.UNIQUE_VIOLATION):
        cud(sql, "far", "INSERT INTO names VALUES ('B'), ('A')", "t1")
    with expect.raises(expect.DIVISION_BY_ZERO):
        cud(sql, None, "CALL add_far('C', true)", "t1")
    remote.connect().execute("INSERT INTO names VALUES ('C')")  # Its lock is gone too.
    cud(sql, None, "CALL add_far('D', false)", "t1")
    commit(sql)
    assert names(remote) == ["A", "C", "D"]


def test_a_remote_warning_reaches_the_caller(sql, remote):
    remote.connect().execute(
        "CREATE PROCEDURE warn() LANGUAGE plpgsql AS $$BEGIN RAISE WARNING SQLSTATE '01ABC'; END$$"
    )
    assert (cud(sql, "far", "CALL warn()"), sql.warnings) == (0, ["01ABC"])


def test_sixteen_datasources_are_the_most(db, sql, remote):
    for number in range(17):
        add_datasource(db, f"far{number}", remote)
    for number in range(16):
        add(sql, str(number), datasource=f"far{number}")
    with expect.raises(expect.PROGRAM_LIMIT_EXCEEDED):
        add(sql, "16", datasource="far16")

    # The remote has room for only ten prepared transactions.
    with pytest.raises(psycopg.Error, match="maximum number of prepared transactions"):
        commit(sql)
    assert (states(db), names(remote), prepared(remote)) == (["aborted"], [], [])


def log_in_as_member(sql, remote):
    """Returns the role that the mapping's user, no superuser, is now a member of."""
    login, group = f"{remote.name}_login", f"{remote.name}_group"
    remote.connect().execute(f"""
        CREATE ROLE {group}; CREATE ROLE {login} LOGIN IN ROLE {group};
        GRANT ALL ON names TO {group}""")
    sql.execute(f"ALTER USER MAPPING FOR CURRENT_USER SERVER far OPTIONS (SET user '{login}')")
    return group


def test_a_remote_branch_that_has_changed_its_role_commits(db, sql, remote, topic):
    group = log_in_as_member(sql, remote)
    remote.connect().execute(
        f"CREATE PROCEDURE switch() LANGUAGE plpgsql AS 'BEGIN SET LOCAL ROLE {group}; END'"
    )
    cud(sql, "far", "CALL switch()", "t1")
    add_everywhere(sql, topic)
    commit(sql)
    assert sql.warnings == []
    expect_everywhere(db, remote, topic, ["A"])


@pytest.mark.parametrize("starts_in_another_role", [False, True])
def test_a_canceled_caller_cancels_the_remote_statement(db, sql, remote, starts_in_another_role):
    if starts_in_another_role:
        group = log_in_as_member(sql, remote)
        remote.connect().execute(f"ALTER ROLE {remote.name}_login SET role = {group}")
    add(sql, "A", datasource="far")
    call = in_background(cud, sql, "far", "DELETE FROM names USING pg_sleep(600)", "t1")
    wait_for_waiters(remote, 1, "Timeout")
    db.connect().execute("SELECT pg_cancel_backend(%s)", sql.pid)
    with expect.raises(expect.QUERY_CANCELED):
        call.result(PATIENCE)
    add(sql, "B", datasource="far")
    commit(sql)
    assert names(remote) == ["A", "B"]


def test_a_deadlock_through_a_datasource_in_this_cluster_is_found(db, sql):
    add_datasource(db, "loopback", db)
    sql.execute("SET deadlock_timeout = '20ms'")
    with expect.raises(DEADLOCK), sql.transaction():
        sql.execute("LOCK names")
        add(sql, "A", datasource="loopback")
    add(sql, "B", datasource="loopback")
    commit(sql)
    assert names(db) == ["B"]


def test_a_lost_connection_is_replaced_only_between_transactions(db, sql, remote):
    cud(sql, "far", "DELETE FROM names")
    assert ask(remote, END_REMOTE_SESSIONS) == [True]
    add(sql, "A", datasource="far")
    add(sql, "A")

    assert ask(remote, END_REMOTE_SESSIONS) == [True]
    with expect.raises(CONNECTION_FAILURE):
        add(sql, "B", datasource="far")
    with expect.raises(expect.INVALID_TXN_STATUS):
        add(sql, "B", datasource="far")
    with expect.raises(expect.INVALID_TXN_STATUS):
        commit(sql)
    assert (names(db), names(remote), states(db)) == ([], [], ["aborted"])


def test_a_kept_connection_keeps_no_state_and_follows_the_options(db, sql, remote):
    cud(sql, "far", "INSERT INTO names SELECT set_config('app.left', 'behind', false)")
    cud(sql, "far", "INSERT INTO names SELECT 'saw ' || current_setting('app.left')")
    assert names(remote) == ["behind", "saw "]
    other = with_names(remote.cluster)
    sql.execute(f"ALTER SERVER far OPTIONS (SET dbname '{other.name}')")
    cud(sql, "far", "INSERT INTO names VALUES ('moved')")
    assert names(other) == ["moved"]


@pytest.mark.parametrize("side", ["local", "remote"])
def test_a_deferred_failure_on_either_side_rolls_back_both(db, sql, remote, topic, side):
    database, datasource = (db, None) if side == "local" else (remote, "far")
    database.connect().execute("CREATE TABLE deferred (n int UNIQUE INITIALLY DEFERRED)")
    add_datasource(db, "first", other := with_names(remote.cluster))
    add(sql, "A", datasource="first")
    add_everywhere(sql, topic)
    cud(sql, datasource, "INSERT INTO deferred VALUES (1), (1)", "t1")
    with expect.raises(expect.UNIQUE_VIOLATION):
        commit(sql)
    assert (states(db), names(other), prepared(other)) == (["aborted"], [], [])
    expect_everywhere(db, remote, topic, [])


def test_a_second_participant_needs_prepared_transactions(db, sql, new_cluster, topic):
    cluster = new_cluster({"max_prepared_transactions": "0"})
    cluster.start()
    add_datasource(db, "plain", plain := with_names(cluster))

    add(sql, "alone", datasource="plain")
    for join in (
        lambda: add(sql, "second"),
        lambda: add(sql, "second", datasource="far"),
        lambda: sql.send(topic.name, "second", correlation_id="t1"),
    ):
        with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
            join()
    commit(sql)

    add(sql, "local")
    with expect.raises(expect.NOT_IN_PREREQUISITE_STATE):
        add(sql, "second", datasource="plain")
    commit(sql)
    assert (names(plain), names(db), topic.delivered(db)) == (["alone"], ["local"], [])


def test_a_lone_remote_that_does_not_answer_its_commit_is_in_doubt(db, sql, remote, gate):
    add(sql, "A", datasource="far")
    hold = gate.hold("COMMIT", answer=True)
    call = in_background(commit, db.connect())
    hold.wait()
    sql.call("terminate_correlation", "t1")
    with expect.raises(expect.INVALID_TXN_STATUS) as caught:
        call.result(PATIENCE)
    assert "in doubt" in str(caught.value)
    assert (states(db), names(remote)) == (["in_doubt"], ["A"])
    roll_back(sql)

    hold = gate.hold("COMMIT")
    call = in_background(cud, sql, "far", "DELETE FROM names")
    hold.wait()
    ask(remote, END_REMOTE_SESSIONS)
    with expect.raises(RESOLUTION_UNKNOWN):
        call.result(PATIENCE)


def test_a_lone_remote_that_commits_past_the_lifetime_has_committed(db, sql, remote, gate):
    """The worker is ended a second after the lifetime, so a slow machine needs several attempts."""
    caller = db.connect()

    def commit_late():
        name = uuid.uuid4().hex
        add(sql, name, name, datasource="far")
        sql.call("txn_begin", name, lifetime="2s")
        hold = gate.hold("COMMIT", answer=True)
        call = in_background(commit, caller, name)
        sql.execute("SELECT pg_sleep(2)")
        was_held = hold.reached.is_set()
        hold.release()
        return call.exception(PATIENCE) is None and was_held and name

    name = wait_until(commit_late, "a late commit to succeed")
    assert name in names(remote)
    assert name not in ask(db, "SELECT id FROM pulsar.correlations")


def test_a_lone_remote_that_refuses_its_commit_is_aborted(db, sql, remote):
    remote.connect().execute("CREATE TABLE deferred (n int UNIQUE INITIALLY DEFERRED)")
    cud(sql, "far", "INSERT INTO deferred VALUES (1), (1)", "t1")
    with expect.raises(expect.UNIQUE_VIOLATION):
        commit(sql)
    assert states(db) == ["aborted"]


def test_a_remote_that_hangs_runs_into_a_deadline(db, sql, gate, listener):
    port = listener.service_url.rpartition(":")[2]
    sql.execute(f"""
        CREATE SERVER mute FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{port}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER mute""")
    add(sql, "A", datasource="far")
    sql.execute("SET pulsar.operation_timeout = '300ms'")
    with expect.raises(CANNOT_CONNECT):
        add(sql, "A", datasource="mute")
    assert states(db) == ["open"]

    hold = gate.hold("INSERT")
    sql.execute("RESET pulsar.operation_timeout")
    call = in_background(add, sql, "B", datasource="far")
    hold.wait()
    waits = f"SELECT wait_event_type FROM pg_stat_activity WHERE pid IN ({sql.pid}, {holder(db)})"
    wait_until(lambda: ask(db, waits) == ["Extension"] * 2, "two wait events")
    db.connect().execute("SELECT pg_cancel_backend(%s)", sql.pid)
    with expect.raises(expect.QUERY_CANCELED):
        call.result(PATIENCE)
    hold.release()

    gate.hold("SAVEPOINT")
    sql.execute("SET pulsar.operation_timeout = '300ms'")
    with expect.raises(CONNECTION_FAILURE):
        add(sql, "C", datasource="far")
    assert states(db) == ["aborted"]


def test_the_rules_of_postgres_fdw(db, sql, remote):
    role = f"role_{db.name}"
    sql.execute(f"""
        CREATE ROLE {role} LOGIN;
        GRANT EXECUTE ON FUNCTION pulsar.txn_cud(text, text, "any") TO {role}""")
    remote.connect().execute(
        "CREATE ROLE guarded LOGIN PASSWORD 'it''s \\ secret'; GRANT ALL ON names TO guarded"
    )
    user = db.connect(role)
    mapping = f"USER MAPPING FOR {role} SERVER far"

    def attempt_after(change, sqlstate):
        sql.execute(change)
        if sqlstate is None:
            cud(user, "far", "INSERT INTO names VALUES (current_user)", "t1")
            commit(user)
        else:
            with expect.raises(sqlstate):
                cud(user, "far", "DELETE FROM names", "t1")

    attempt_after("SELECT", expect.INSUFFICIENT_PRIVILEGE)
    attempt_after(f"GRANT USAGE ON FOREIGN SERVER far TO {role}", expect.UNDEFINED_OBJECT)
    attempt_after(f"CREATE {mapping} OPTIONS (user 'postgres')", PASSWORD_REQUIRED)
    attempt_after(f"ALTER {mapping} OPTIONS (password 'never asked for')", PASSWORD_REQUIRED)
    attempt_after(f"ALTER {mapping} OPTIONS (password_required 'false')", None)
    attempt_after(f"ALTER {mapping} OPTIONS (DROP password_required)", PASSWORD_REQUIRED)
    attempt_after(f"ALTER {mapping} OPTIONS (SET user 'guarded')", CANNOT_CONNECT)
    attempt_after(f"ALTER {mapping} OPTIONS (SET password 'it''s \\ secret')", None)
    attempt_after(f"REVOKE USAGE ON FOREIGN SERVER far FROM {role}", expect.INSUFFICIENT_PRIVILEGE)
    assert names(remote) == ["guarded", "postgres"]


# The command that is held up, whether it is its answer, and whether the decision has been made.
STEPS = {
    "before PREPARE": ("PREPARE TRANSACTION", False, False),
    "after PREPARE": ("PREPARE TRANSACTION", True, False),
    "before COMMIT PREPARED": ("COMMIT PREPARED", False, True),
    "after COMMIT PREPARED": ("COMMIT PREPARED", True, True),
}


def commit_until(db, gate, step):
    command, answer, _ = STEPS[step]
    hold = gate.hold(command, answer=answer)
    call = in_background(commit, db.connect())
    hold.wait()
    return hold, call


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("victim", ["holder, by SIGTERM", "holder", "local server", "remote"])
def test_a_kill_during_two_phase_commit(cluster, db, sql, remote, gate, topic, victim, step):
    add_everywhere(sql, topic)
    pid = holder(db)
    hold, call = commit_until(db, gate, step)

    if victim == "holder, by SIGTERM":
        sql.execute("SELECT pg_terminate_backend(%s, 60000)", pid)
    elif victim == "holder":
        cluster.kill_process(pid)
    else:
        killed = remote.cluster if victim == "remote" else cluster
        killed.kill()
        killed.start()
    hold.release()
    with suppress(psycopg.Error):
        call.result(PATIENCE)

    # An answer that the remote gave before it died still arrives.
    decided = STEPS[step][2] or (victim, step) == ("remote", "after PREPARE")
    expect_everywhere(db, remote, topic, ["A"] if decided else [])
    if decided:
        commit(db.connect())
    else:
        assert states(db) == ["aborted"]
    if victim in ("holder, by SIGTERM", "remote"):
        assert (call.exception() is None) == decided


def test_the_resolver_outwaits_a_prepare_that_is_still_on_its_way(db, sql, remote, gate, topic):
    add_everywhere(sql, topic)
    position = db.cluster.log_position()
    hold, _ = commit_until(db, gate, "before PREPARE")
    sql.call("terminate_correlation", "t1")
    wait_until(lambda: "still running" in db.cluster.log(position), "the resolver's first try")
    hold.release()
    expect_everywhere(db, remote, topic, [])


def test_the_resolver_does_not_wait_as_long_as_a_database_may_ask(db, sql, remote, gate, topic):
    sql.execute(f"ALTER DATABASE {db.name} SET pulsar.operation_timeout = '20d'")
    add_everywhere(sql, topic)
    commit_until(db, gate, "after PREPARE")
    never_answered = gate.hold("ROLLBACK PREPARED", answer=True)
    sql.call("terminate_correlation", "t1")
    never_answered.wait()
    expect_everywhere(db, remote, topic, [])


def test_an_outcome_outlasts_the_reuse_of_its_id_and_guards_the_extension(db, sql, remote, gate):
    add(sql, "A")
    add(sql, "A", datasource="far")
    _, call = commit_until(db, gate, "before COMMIT PREPARED")
    remote.cluster.kill()
    call.result(PATIENCE)
    assert ask(db, "SELECT (state, unresolved)::text FROM pulsar.correlations") == [
        "(committing,{far})"
    ]
    add(sql, "B")
    roll_back(sql)
    with expect.raises(expect.OBJECT_IN_USE):
        sql.execute("DROP EXTENSION pg_pulsar CASCADE")

    remote.cluster.start()
    wait_until_resolved(db)
    assert (names(db), names(remote), prepared(remote)) == (["A"], ["A"], [])


def test_a_dropped_datasource_is_given_up_aloud(cluster, db, sql, remote, gate, topic):
    add_everywhere(sql, topic)
    with expect.raises(expect.LOCK_NOT_AVAILABLE), sql.transaction():
        sql.execute("SET LOCAL lock_timeout = '100ms'; DROP SERVER far CASCADE")
    position = cluster.log_position()
    cluster.configure({"pulsar.enabled": "off"})  # This keeps the resolver from the remote.
    try:
        commit_until(db, gate, "after PREPARE")
        sql.call("terminate_correlation", "t1")
        sql.execute("DROP SERVER far CASCADE")
        wait_until_resolved(db)
    finally:
        cluster.configure({"pulsar.enabled": "on"})
    (gid,) = prepared(remote)
    assert gid in cluster.log(position)
    assert "run ROLLBACK PREPARED" in cluster.log(position)
    remote.connect().execute(f"ROLLBACK PREPARED '{gid}'")


def test_a_copy_leaves_the_originals_prepared_transaction_alone(
    cluster, db, sql, remote, gate, topic, new_database
):
    add_everywhere(sql, topic)
    hold, call = commit_until(db, gate, "after PREPARE")
    copy = new_database()
    copy.restore(db.dump())
    assert ask(copy, "SELECT unresolved <> '{}' FROM pulsar.correlations") == [True]

    # A new launcher has every database visited.
    sql.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE backend_type = 'pg_pulsar launcher'"
    )
    wait_until_resolved(copy)
    assert len(prepared(remote)) == 1
    hold.release()
    call.result(PATIENCE)
    expect_everywhere(db, remote, topic, ["A"])


@pytest.mark.private_cluster
def test_no_remote_commits_ahead_of_the_standby(cluster, db, sql, remote, gate, topic, new_standby):
    standby = new_standby()
    cluster.configure({"synchronous_standby_names": "standby"})
    add_everywhere(sql, topic)
    caller = db.connect()
    caller.execute("SET synchronous_commit = local")
    hold = gate.hold("PREPARE TRANSACTION", answer=True)
    call = in_background(commit, caller)
    hold.wait()

    with standby.suspended("walreceiver"):
        hold.release()
        wait_until(lambda: names(db) == ["A"], "the local commit")
        sql.call("terminate_correlation", "t1")
        call.result(PATIENCE)
        resolver = "SELECT wait_event_type FROM pg_stat_activity WHERE backend_type ~ 'resolver'"
        wait_until(lambda: ask(db, resolver) == ["Extension"], "the resolver to wait")
        assert (names(remote), len(prepared(remote))) == ([], 1)
        cluster.kill()
        standby.kill()  # With the commit record unread.

    standby.start()
    standby.promote()
    expect_everywhere(db.within(standby), remote, topic, [])
