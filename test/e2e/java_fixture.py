"""The fixture `java`. A module of tests asks for it with `pytest_plugins = ["java_fixture"]`."""

import pytest

from rig.java_client import JavaClient


@pytest.fixture(scope="module")
def java(shared_broker):
    """The official Java client, connected to the shared broker."""
    with JavaClient(shared_broker.service_url) as client:
        yield client
