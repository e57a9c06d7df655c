"""Holding the workload's tables against the topics."""

from collections import defaultdict

from chaos.comparison import compare


def _grouped(pairs):
    groups = defaultdict(list)
    for group, token in pairs:
        groups[group].append(token)
    return list(groups.values())


def _sent(session, topic):
    return session.rows("SELECT * FROM sent WHERE topic = %s ORDER BY position", topic.name)


def audit_topic(db, session, topic):
    """Each partition must keep the order of each key, and that of each worker."""
    arrived = topic.delivered(db)
    sent = _sent(session, topic)
    return compare(
        [row.token for row in sent],
        _grouped((row.key, row.token) for row in sent)
        + _grouped((row.worker, row.token) for row in sent),
        _grouped((message.partition, message.text) for message in arrived),
    )


def audit_receiving(session, topic):
    """Each message must have been applied once, in the order of its key."""
    sent = _sent(session, topic)
    query = "SELECT token FROM applied WHERE topic = %s ORDER BY position"
    return compare(
        [row.token for row in sent],
        _grouped((row.key, row.token) for row in sent),
        [session.column(query, topic.name)],
    )
