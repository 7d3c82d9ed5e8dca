"""Fixtures for every test: the command, the bundled sample, and real corpora where present."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.clusters"]

# Test brokers are too short-lived to benefit from Java's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of real corpora and files, next to the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the real corpora and files in ../shared")
    return directory


@pytest.fixture(scope="session")
def newsdesk():
    """Run the command to completion, and check its exit status."""

    def run_command(*arguments, status=0, **options):
        command = [sys.executable, "-m", "newsdesk.cli", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def sample():
    """The demo's corpus: short model-written articles under two levels of labels."""
    return Path(str(files("newsdesk.cli.demo") / "sample.jsonl"))


@pytest.fixture(scope="session")
def model_file(sample, tmp_path_factory):
    """A model trained on the sample with default settings."""
    from newsdesk.models import train

    path = tmp_path_factory.mktemp("model") / "sample.model"
    train(sample).save(path)
    return path
