"""The README's opening example, run as a reader would run it."""

import json
import re

from rig.paths import CHECKOUT
from topics import Source, Topic


def opening_example():
    readme = (CHECKOUT / "README.md").read_text()
    return re.search(r"^```sql\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]


def prepare_opening_example(broker, name, judge):
    """The example's topics have fixed names, so a namespace of their own keeps them apart."""
    namespace = f"public/{name}"
    broker.admin.create_namespace(namespace)
    retention = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
    broker.admin.request("POST", f"namespaces/{namespace}/retention", retention)
    orders, invoices = (
        Topic(f"persistent://{namespace}/{name}", judge, broker.admin)
        for name in ("orders", "invoices")
    )
    example = opening_example()
    url = "'pulsar://localhost:6650'"
    assert url in example
    example = example.replace(url, f"'{broker.service_url}', namespace '{namespace}'")
    return example, orders, invoices


def check_opening_example(broker, db, judge):
    example, orders, invoices = prepare_opening_example(broker, db.name, judge)
    sql = db.connect()
    result = db.psql(example)
    assert result.returncode == 0, result.stderr

    assert sql.column("SELECT source FROM invoices") == [{"order": 7}]
    (invoice,) = invoices.delivered(db)
    assert (invoice.key, json.loads(invoice.text)) == ("customer-7", {"total": 42})
    assert Source(orders, "billing").remaining(sql) == []


def test_the_opening_example(broker, new_database, judge):
    check_opening_example(broker, new_database(), judge)
