"""batching 'by_key', and the advice to use it."""

from collections import defaultdict
from itertools import groupby

import pytest

from random_values import seeded


def in_order_by(messages, field):
    numbers = defaultdict(list)
    for message in messages:
        numbers[field(message)].append(int(message.text))
    return all(run == sorted(run) for key, run in numbers.items() if key)


def batches_of(messages):
    return [list(batch) for _, batch in groupby(messages, lambda m: (m.partition, m.entry))]


@pytest.fixture
def by_key(broker, new_database, delivery):
    db = new_database()
    db.add_server(broker.service_url, batching="by_key", delivery=delivery)
    db.wait_for_state("running")
    return db


@pytest.mark.both_modes
def test_keys_and_ordering_keys_keep_their_order(by_key, topic):
    draw, sql = seeded("by_key"), by_key.connect()
    sql.call("pause")
    for first in range(0, 600, 20):
        with sql.transaction():
            for number in range(first, first + 20):
                key = f"k{draw.randrange(60)}" if draw.random() < 0.9 else None
                ordering_key = f"k{draw.randrange(40, 80)}" if draw.random() < 0.05 else None
                sql.send(topic.name, str(number), key=key, ordering_key=ordering_key)
    sql.call("resume")

    messages = topic.delivered(by_key)
    assert sorted(int(message.text) for message in messages) == list(range(600))
    assert in_order_by(messages, lambda message: message.key)
    assert in_order_by(messages, lambda message: message.ordering_key or message.key or "none")
    batches = batches_of(messages)
    assert all(len({(m.key, m.ordering_key) for m in batch}) == 1 for batch in batches)
    assert len(batches) < 400


@pytest.mark.both_modes
def test_a_transaction_that_is_larger_than_a_window(by_key, new_topic):
    topic, count = new_topic(partitions=2), 20_000
    by_key.connect().execute(
        """SELECT count(pulsar.txn_send(%s, rpad(n::text, 2000), key => (n %% 50)::text))
           FROM generate_series(1, %s) n""",
        topic.name,
        count,
    )
    messages = topic.delivered(by_key)
    assert sorted(int(message.text) for message in messages) == list(range(1, count + 1))
    assert in_order_by(messages, lambda message: message.key)
    assert len(batches_of(messages)) < count / 20


@pytest.mark.parametrize(("n_keys", "remedy"), [(100, '"by_key"'), (6000, '"mixed"'), (1, None)])
def test_the_log_names_the_remedy_for_small_batches(db, sql, topic, n_keys, remedy):
    since = db.cluster.log_position()
    sql.execute(
        "SELECT count(pulsar.txn_send(%s, 'x', key => n %% %s)) FROM generate_series(1, 6000) n",
        topic.name,
        n_keys,
    )
    db.wait_for_delivery()
    log = db.cluster.log(since)
    assert (f'delivery to topic "persistent://public/default/{topic.name}"' in log) == bool(remedy)
    assert remedy is None or f"batching to {remedy}" in log
