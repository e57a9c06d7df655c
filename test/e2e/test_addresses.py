"""Service URLs as people type them. test/unit/test_address.c has those without a port."""

import pytest

import expect
from topics import texts


@pytest.mark.parametrize("form", ["{}/", "PULSAR://{host}", "Pulsar://{host}, {0}/", " {}\n"])
def test_a_service_url_leads_to_the_broker(broker, new_database, topic, form):
    db = new_database()
    db.add_server(form.format(broker.service_url, host=broker.service_url.partition("://")[2]))
    db.connect().send(topic.name, "a")
    assert texts(topic.delivered(db)) == ["a"]


def test_the_admin_url_is_refused_with_the_right_form(broker, new_database):
    with expect.raises(expect.INVALID_PARAMETER_VALUE) as caught:
        new_database().add_server(broker.admin.url)
    assert broker.admin.url in caught.value.diag.message_primary
    assert "pulsar://host:6650" in caught.value.diag.message_detail


def test_short_names_are_in_the_servers_namespace(broker, new_database, new_topic, namespace):
    topic = new_topic(namespace=namespace)
    db = new_database()
    db.add_server(broker.service_url, namespace=namespace.name)
    sql, short = db.connect(), topic.name.rpartition("/")[2]
    sql.call("create_subscription", "s", short)
    names = [short, f"{namespace.name}/{short}", topic.name]
    for name in names:
        sql.send(name, name)
    assert texts(topic.delivered(db)) == names
    with sql.transaction():
        assert {message.topic for message in sql.receive("s", 3)} == {topic.name}
