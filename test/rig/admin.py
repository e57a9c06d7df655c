"""The broker's admin REST interface."""

import http.client
import json
import urllib.error
import urllib.request
from typing import Any

from rig.waiting import PATIENCE, wait_until


class _FollowToOwner(urllib.request.HTTPRedirectHandler):
    """Repeats the request at the topic's owner, which urllib would do only for GET."""

    def redirect_request(self, req: Any, *rest: Any) -> urllib.request.Request:
        return urllib.request.Request(rest[-1], req.data, req.headers, method=req.get_method())


# The broker is addressed directly, whatever http_proxy says.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _FollowToOwner)

COORDINATOR_TOPIC = "persistent://pulsar/system/transaction_coordinator_assign"


class AdminError(Exception):
    """The broker refused a request."""

    def __init__(self, request: str, status: int, reason: str) -> None:
        super().__init__(f"{request}: HTTP {status}: {reason}")
        self.status = status


def full_name(topic: str) -> str:
    """A topic's full name; a short one is in public/default."""
    return topic if "://" in topic else f"persistent://public/default/{topic}"


def _path(topic: str) -> str:
    return full_name(topic).replace("://", "/")


class Admin:
    """Topic names may be short or full."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = url.rstrip("/")
        self._login = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method: str, path: str, body: object = None, *, version: int = 2) -> Any:
        """Calls /admin/v<version>/<path>, and returns the decoded answer, if any."""
        return self._call(method, f"admin/v{version}/{path}", body)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        request = urllib.request.Request(
            f"{self.url}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **self._login},
        )
        try:
            with _OPENER.open(request, timeout=PATIENCE) as response:
                answer = response.read()
        except urllib.error.HTTPError as error:
            with error:
                reason = error.read().decode(errors="replace")
            raise AdminError(f"{method} {path}", error.code, reason) from None
        return json.loads(answer) if answer else None

    def is_ready(self) -> bool:
        """Whether the broker answers, and has the default namespace."""
        try:
            return "public/default" in self.request("GET", "namespaces/public")
        except (AdminError, OSError, http.client.HTTPException):
            return False

    def has_coordinator(self) -> bool:
        """Whether the broker answers, and is set up for transactions."""
        try:
            return self.partitions(COORDINATOR_TOPIC) > 0
        except (AdminError, OSError, http.client.HTTPException):
            return False

    def warm_up(self) -> None:
        """Loads the system topics that a first transaction would have to wait for.

        That takes a second of processor time, which on a busy machine outlasts a client's timeout.
        """
        for namespace in ("pulsar/system", "public/default"):
            topic = f"persistent://{namespace}/warm_up"
            self.create_topic(topic)
            self.internal_stats(topic)
        wait_until(lambda: self.has_loaded(topic), "the first transaction buffer")

    def create_namespace(self, namespace: str) -> None:
        self.request("PUT", f"namespaces/{namespace}", {})

    def set_deduplication(self, namespace: str, enabled: bool) -> None:
        self.request("POST", f"namespaces/{namespace}/deduplication", enabled)

    def grant(self, namespace: str, role: str) -> None:
        self.request("POST", f"namespaces/{namespace}/permissions/{role}", ["produce", "consume"])

    def create_topic(self, topic: str, partitions: int = 0) -> None:
        if partitions:
            self.request("PUT", f"{_path(topic)}/partitions", partitions)
        else:
            self.request("PUT", _path(topic))

    def add_partitions(self, topic: str, total: int) -> None:
        self.request("POST", f"{_path(topic)}/partitions", total)

    def partitions(self, topic: str) -> int:
        """Zero for a topic that is not partitioned."""
        return int(self.request("GET", f"{_path(topic)}/partitions")["partitions"])

    def lookup(self, partition: str) -> str:
        """The service URL of its owner."""
        return str(self._call("GET", f"lookup/v2/topic/{_path(partition)}")["brokerUrl"])

    def schemas(self, topic: str) -> list[dict[str, Any]]:
        """Every version, the oldest first."""
        name = _path(topic).removeprefix("persistent/")
        return list(self.request("GET", f"schemas/{name}/schemas")["getSchemaResponses"])

    def upload_schema(
        self, topic: str, kind: str, definition: str, properties: dict[str, str] | None = None
    ) -> None:
        name = _path(topic).removeprefix("persistent/")
        body = {"type": kind, "schema": definition, "properties": properties or {}}
        self.request("POST", f"schemas/{name}/schema", body)

    def delete_schemas(self, topic: str) -> None:
        """Without a trace, so that the next one is version 0 again."""
        name = _path(topic).removeprefix("persistent/")
        self.request("DELETE", f"schemas/{name}/schema?force=true")

    def unload(self, topic: str) -> None:
        """Closes the topic's producers and consumers, as a move to another broker does."""
        self.request("PUT", f"{_path(topic)}/unload")

    def terminate(self, topic: str) -> None:
        self.request("POST", f"{_path(topic)}/terminate")

    def truncate(self, topic: str) -> None:
        """Deletes every ledger but the current one."""
        self.request("DELETE", f"{_path(topic)}/truncate")

    def subscribe(self, topic: str, subscription: str) -> None:
        self.request("PUT", f"{_path(topic)}/subscription/{subscription}")

    def rewind(self, topic: str, subscription: str) -> None:
        """Makes the broker forget the subscription's acknowledgements."""
        self.request("POST", f"{_path(topic)}/subscription/{subscription}/resetcursor/1")

    def skip(self, topic: str, subscription: str, count: int) -> None:
        """Acknowledges the subscription's first entries, behind its consumers' backs."""
        self.request("POST", f"{_path(topic)}/subscription/{subscription}/skip/{count}")

    def stats(self, topic: str) -> dict[str, Any]:
        """A topic's statistics, summed over its partitions."""
        kind = "partitioned-stats" if self.partitions(topic) else "stats"
        return dict(self.request("GET", f"{_path(topic)}/{kind}?getPreciseBacklog=true"))

    def internal_stats(self, topic: str) -> dict[str, Any]:
        """The ledgers and cursors of one partition, or of a topic that has none."""
        return dict(self.request("GET", f"{_path(topic)}/internalStats"))

    def subscriptions(self, topic: str) -> dict[str, Any]:
        """Each subscription's statistics, by name; empty if there is no such topic."""
        try:
            return dict(self.stats(topic)["subscriptions"])
        except AdminError as error:
            if error.status == http.client.NOT_FOUND:
                return {}
            raise

    def backlog(self, topic: str, subscription: str) -> int:
        """Entries that the subscription has not acknowledged. A batch is one entry."""
        return int(self.stats(topic)["subscriptions"][subscription]["msgBacklog"])

    def transactions(self, path: str) -> Any:
        """Reads /admin/v3/transactions/<path>."""
        return self.request("GET", f"transactions/{path}", version=3)

    def has_loaded(self, partition: str) -> bool:
        """Has the broker load it, and says whether its transaction buffer has recovered."""
        name = _path(partition).removeprefix("persistent/")
        try:
            self.internal_stats(partition)
            state = self.transactions(f"transactionBufferStats/{name}")["state"]
        except (AdminError, OSError, http.client.HTTPException):  # Its owner may be dead.
            return False
        return state in ("Ready", "NoSnapshot")

    def transactional_ack_records(self, topic: str, subscription: str) -> int:
        """Entries in the log that only acknowledgements in a transaction, and its end, write to."""
        name = f"{_path(topic).removeprefix('persistent/')}/{subscription}"
        if self.transactions(f"pendingAckStats/{name}")["state"] != "Ready":
            return 0
        log = self.transactions(f"pendingAckInternalStats/{name}")["pendingAckLogStats"]
        return int(log["managedLedgerInternalStats"]["entriesAddedCounter"])
