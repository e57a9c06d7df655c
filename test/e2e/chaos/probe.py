"""Finding out when consumers see new messages again."""

from contextlib import closing

import pulsar

from rig.judge import Judge, new_fence
from rig.waiting import PATIENCE


class Probe:
    def __init__(self, db, service_url, partitions):
        self._db = db
        self._service_url = service_url
        self._read_up_to = dict.fromkeys(partitions, pulsar.MessageId.earliest)

    def send_and_see(self):
        """Commits a message to every partition, and returns once the official client has each."""
        fence = new_fence()
        with closing(self._db.connect()) as session, session.transaction():
            for partition in self._read_up_to:
                session.send(partition, fence)

        # A client that saw the broker die would add its own backoff to the time.
        with closing(Judge(self._service_url)) as judge:
            for partition, start in self._read_up_to.items():
                with judge.reader(partition, start) as reader:
                    while (message := reader.read_next(int(PATIENCE * 1000))).data() != fence:
                        pass
                self._read_up_to[partition] = message.message_id()
