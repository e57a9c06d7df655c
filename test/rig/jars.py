"""The broker's jars, fetched once with Maven."""

import tempfile
from pathlib import Path

from rig.paths import cache, cache_entry
from rig.progress import run_quietly, step

PULSAR_VERSION = "4.2.4"
_CACHE_ENTRY = f"pulsar-{PULSAR_VERSION}"

_POM = f"""\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pg_pulsar</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>{PULSAR_VERSION}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>{PULSAR_VERSION}</version>
    </dependency>
  </dependencies>
</project>
"""


def jars_are_cached() -> bool:
    return (cache() / _CACHE_ENTRY).exists()


def broker_jars() -> Path:
    """The directory of jars. It appears whole or not at all."""
    with cache_entry(_CACHE_ENTRY) as jars:
        if not jars.exists():
            with (
                step(f"Fetching Apache Pulsar {PULSAR_VERSION} (240 MB, once) into {jars}"),
                tempfile.TemporaryDirectory(dir=jars.parent) as scratch,
            ):
                project = Path(scratch)
                (project / "pom.xml").write_text(_POM)
                goal = ["dependency:copy-dependencies", "-DoutputDirectory=lib"]
                run_quietly(["mvn", "--batch-mode", "--quiet", *goal], cwd=project)
                (project / "lib").rename(jars)
        return jars
