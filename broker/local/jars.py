"""Find Java, and download Apache Kafka's jars into the user's cache."""

import hashlib
import logging
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ..errors import BrokerError

log = logging.getLogger(__name__)

_POM = Path(__file__).with_name("pom.xml")
VERSION = "4.2.2"
"""The Kafka version in pom.xml."""
_MIN_JAVA_VERSION = 25


class KafkaSetupError(BrokerError):
    """Apache Kafka cannot run on this machine."""


def build_java_command(version: str = VERSION) -> list[str]:
    """Return a `java` command with Kafka on its class path. Download the jars if necessary."""
    requirement = f"the local broker needs Java {_MIN_JAVA_VERSION} or newer"
    java = shutil.which("java")
    if not java:
        raise KafkaSetupError(f"{requirement}, and there is no java on the PATH")
    version_output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version_match = re.search(r'version "(\d+)', version_output)
    java_version = int(version_match[1]) if version_match else 0
    if java_version < _MIN_JAVA_VERSION:
        raise KafkaSetupError(f"{requirement}, but {java} is version {java_version or 'unknown'}")
    pom = _POM.read_bytes().replace(VERSION.encode(), version.encode())
    pom_digest = hashlib.sha256(pom).hexdigest()[:12]
    jar_directory = user_cache_path("newsdesk") / f"kafka-{pom_digest}"
    if not jar_directory.is_dir():
        _download_jars(jar_directory, pom)
    return [java, "-cp", str(jar_directory / "*")]


def _download_jars(jar_directory: Path, pom: bytes) -> None:
    maven = shutil.which("mvn")
    if not maven:
        raise KafkaSetupError("Apache Kafka is fetched with Maven, and there is no mvn on the PATH")
    log.info("fetching Apache Kafka into %s", jar_directory)
    try:
        jar_directory.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(dir=jar_directory.parent)
    except OSError as error:
        raise KafkaSetupError(f"Apache Kafka's jars cannot be stored: {error}") from None
    with temporary_directory as directory:
        Path(directory, "pom.xml").write_bytes(pom)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        result = subprocess.run(
            [maven, "-q", "-B", *goal], cwd=directory, capture_output=True, text=True
        )
        if result.returncode:
            cause = (result.stdout + result.stderr).strip().partition("\n")[0]
            raise KafkaSetupError(f"Maven could not fetch Apache Kafka: {cause}")
        # The rename is atomic. It fails if another process finished the download first.
        with suppress(OSError):
            Path(directory, "lib").rename(jar_directory)
