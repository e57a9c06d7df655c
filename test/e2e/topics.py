"""Topics and subscriptions as a test sees them: through the official client and the admin API."""

from contextlib import closing
from dataclasses import dataclass

from rig.admin import Admin
from rig.judge import FENCE, Judge, new_fence
from rig.waiting import wait_until


def texts(messages):
    """The payloads of messages that PostgreSQL received, or that the judge read."""
    return [message.payload.decode() for message in messages]


def numbered(count, start=0):
    return [str(number) for number in range(start, start + count)]


@dataclass
class Topic:
    name: str
    judge: Judge
    admin: Admin

    def publish(self, messages, **options):
        """Publishes with the official client; a str stands for its UTF-8."""
        encoded = [m.encode() if isinstance(m, str) else m for m in messages]
        self.judge.publish(self.name, encoded, **options)

    def delivered(self, db):
        """All that the topic holds once `db` has nothing more to send to it.

        A fence goes through the extension first, behind anything it might wrongly still send.
        """
        with closing(db.connect()) as session:
            session.send(self.name, new_fence())
        db.wait_for_delivery()
        return self.judge.read(self.name)

    def texts(self):
        """The payloads that the topic holds by now, whatever is still to be sent to it."""
        return texts(self.judge.read(self.name))

    def partitions(self):
        return self.judge.client.get_topic_partitions(self.name)

    def stats(self):
        return self.admin.stats(self.name)


@dataclass
class Source:
    topic: Topic
    subscription: str

    def stats(self):
        return self.topic.stats()["subscriptions"][self.subscription]

    def backlog(self):
        return self.topic.admin.backlog(self.topic.name, self.subscription)

    def take(self, session, count=1):
        """Receives and acknowledges messages in one transaction, and returns them."""
        with session.transaction():
            messages = session.receive(self.subscription, count)
            session.ack(*messages)
        return messages

    def wait_until_empty(self):
        wait_until(lambda: self.backlog() == 0, "the subscription to be empty on the broker")

    def wait_until_unattended(self):
        wait_until(lambda: not self.stats()["consumers"], "the subscription's consumers to leave")

    def remaining(self, session):
        """Receives and acknowledges until the broker has nothing left; returns the payloads."""
        fence = new_fence()
        self.topic.publish([fence])
        received = []

        def exhausted():
            with session.transaction():
                messages = session.poll(self.subscription, 1000)
                session.ack(*messages)
            received.extend(messages)
            return any(m.payload == fence for m in received) and self.backlog() == 0

        wait_until(exhausted, "the subscription to be empty on the broker")
        return texts(m for m in received if not m.payload.startswith(FENCE))
