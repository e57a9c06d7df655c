"""Which partition, and which batch, a message goes into."""

from itertools import groupby

import pytest

from topics import numbered, texts

# What Java's String.hashCode() returns. The official Python client cannot judge this: it hashes
# with another function, and over bytes.
JAVA_HASH_CODES = {
    "a": 97,
    "customer-7": -1581185528,
    "the quick brown fox": 1302335171,
    "polygenelubricants": -2147483648,
    "Zürich": -1482116162,
    "注文": 890271,
    "😀": 1772899,
    "order-😀-é": -1884536290,
}


@pytest.mark.parametrize("partitions", [1, 5, 7])
def test_keys_go_where_java_sends_them(db, sql, new_topic, partitions):
    topic = new_topic(partitions)
    with sql.transaction():
        for key in JAVA_HASH_CODES:
            sql.send(topic.name, "x", key=key, ordering_key="not for routing")
    assert sorted((message.key, message.partition) for message in topic.delivered(db)) == sorted(
        (key, (code & 0x7FFFFFFF) % partitions) for key, code in JAVA_HASH_CODES.items()
    )


@pytest.mark.both_modes
def test_each_partition_keeps_the_order_of_calls_and_commits(db, sql, new_topic):
    topic = new_topic(partitions=3)
    for start in range(0, 300, 30):
        with sql.transaction():
            for number in range(start, start + 30):
                sql.send(topic.name, str(number), key=f"key-{number % 7}" if number % 5 else None)
    messages = topic.delivered(db)
    assert sorted(texts(messages), key=int) == numbered(300)
    assert {message.partition for message in messages} == {0, 1, 2}
    assert messages == sorted(messages, key=lambda m: (m.partition, int(m.text)))


def test_sends_without_a_key_reach_all_partitions_of_topics_that_take_turns(db, sql, new_topic):
    topics = [new_topic(partitions=2), new_topic(partitions=2)]
    for number in numbered(40):
        for topic in topics:
            sql.call("txn_wait", sql.send(topic.name, number))
    for topic in topics:
        assert {message.partition for message in topic.delivered(db)} == {0, 1}


def test_a_partition_can_be_named(db, sql, new_topic):
    topic = new_topic(partitions=3)
    sql.send(f"{topic.name}-partition-2", "x", key="a")
    assert [(message.text, message.partition) for message in topic.delivered(db)] == [("x", 2)]


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({}, ["aaa", "bb", "a"]),
        ({"batching": "by_key"}, ["aaaa", "bb"]),
        ({"batching": "mixed"}, ["aaabba"]),
    ],
    ids=["keyed", "by_key", "mixed"],
)
def test_batching(broker, new_database, topic, options, batches):
    db = new_database()
    db.add_server(broker.service_url, **options)
    sql = db.connect()
    with sql.transaction():
        for number, key in enumerate("aaabba"):
            sql.send(topic.name, str(number), key=key)
    messages = topic.delivered(db)
    assert texts(messages) == (list("012534") if batches[0] == "aaaa" else numbered(6))
    entries = groupby(messages, key=lambda message: message.entry)
    assert ["".join(message.key for message in entry) for _, entry in entries] == batches
