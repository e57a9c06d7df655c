"""The broker's jars, fetched once with Maven."""

import tempfile
from pathlib import Path

from rig.paths import cache, cache_entry
from rig.progress import run_quietly, step
from rig.releases import DEFAULT_RELEASE, RELEASES, Release, chosen_release

PULSAR_VERSION = RELEASES[DEFAULT_RELEASE].version


def _coordinates(artifact: str) -> str:
    parts = zip(("groupId", "artifactId", "version"), artifact.split(":"), strict=False)
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in parts)


def _pom(release: Release) -> str:
    imports = "".join(
        f"<dependency>{_coordinates(bom)}<type>pom</type><scope>import</scope></dependency>"
        for bom in (*release.boms, f"org.apache.pulsar:pulsar:{release.version}")
    )
    exclusions = "".join(f"<exclusion>{_coordinates(e)}</exclusion>" for e in release.exclusions)
    return f"""\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  {_coordinates("pg_pulsar:broker:1")}
  <packaging>pom</packaging>
  <dependencyManagement><dependencies>{imports}</dependencies></dependencyManagement>
  <dependencies>
    <dependency>
      {_coordinates(f"org.apache.pulsar:pulsar-broker:{release.version}")}
      <exclusions>{exclusions}</exclusions>
    </dependency>
  </dependencies>
</project>
"""


def _entry_name(release: Release) -> str:
    return f"pulsar-{release.version}"


def jars_are_cached() -> bool:
    return (cache() / _entry_name(chosen_release())).exists()


def maven_jars(name: str, pom: str, what: str) -> Path:
    """The cache's directory of a project's dependencies. It appears whole or not at all."""
    with cache_entry(name) as jars:
        if not jars.exists():
            with (
                step(f"Fetching {what} into {jars}"),
                tempfile.TemporaryDirectory(dir=jars.parent) as scratch,
            ):
                project = Path(scratch)
                (project / "pom.xml").write_text(pom)
                goal = ["dependency:copy-dependencies", "-DoutputDirectory=lib"]
                run_quietly(["mvn", "--batch-mode", "--quiet", *goal], cwd=project)
                (project / "lib").rename(jars)
        return jars


def broker_jars() -> Path:
    """The directory of the chosen release's jars."""
    release = chosen_release()
    what = f"Apache Pulsar {release.version} (about 240 MB, once)"
    return maven_jars(_entry_name(release), _pom(release), what)
