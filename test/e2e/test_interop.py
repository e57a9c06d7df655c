"""Sharing topics with Pulsar's official Java and Python clients."""

import pytest

from rig.java_client import JavaError

pytest_plugins = ["java_fixture"]


def test_java_acknowledges_our_message_in_a_transaction_of_its_own(sql, java, topic):
    sql.send(topic.name, "a")
    with java.subscribe(topic.name, "s") as consumer:
        message = consumer.receive()
        first, rival = java.begin(), java.begin()
        consumer.acknowledge(message, first)
        with pytest.raises(JavaError, match="TransactionConflict"):
            consumer.acknowledge(message, rival)
        first.abort()

        again, second = consumer.receive(), java.begin()
        consumer.acknowledge(again, second)
        second.commit()
    assert message.payload == again.payload == b"a"
    assert topic.admin.backlog(topic.name, "s") == 0
