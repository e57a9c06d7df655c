"""The releases of Pulsar that the rig can run, and what each needs."""

import os
from dataclasses import dataclass, field

from rig.errors import RigError

RELEASE_VARIABLE = "PG_PULSAR_BROKER_VERSION"
DEFAULT_RELEASE = "4.2"


@dataclass(frozen=True)
class Release:
    version: str
    oldest_java: int = 17
    settings: dict[str, str] = field(default_factory=dict)
    """Lines of broker.conf."""
    exclusions: tuple[str, ...] = ()
    """Dependencies that a standalone broker does without, as group:artifact."""
    boms: tuple[str, ...] = ()
    """Bills of materials that override Pulsar's own, as group:artifact:version."""


_NO_BALANCER = {"loadBalancerEnabled": "false"}

RELEASES = {
    "3.0": Release("3.0.7", settings=_NO_BALANCER),
    "4.0": Release(
        "4.0.7", settings=_NO_BALANCER, exclusions=("org.apache.pulsar:jetcd-core-shaded",)
    ),
    "4.2": Release("4.2.4"),
    "5.0": Release(
        "5.0.1",
        oldest_java=21,
        settings=_NO_BALANCER,
        exclusions=("org.apache.distributedlog:*",),
        boms=("com.fasterxml.jackson:jackson-bom:2.21.7",),
    ),
}


def chosen_release() -> Release:
    name = os.environ.get(RELEASE_VARIABLE) or DEFAULT_RELEASE
    if name not in RELEASES:
        raise RigError(f"{RELEASE_VARIABLE} is '{name}': choose from {', '.join(RELEASES)}")
    return RELEASES[name]
