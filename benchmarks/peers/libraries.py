"""Installs the peers' pinned libraries, each set in its own cache directory.

That directory precedes newsdesk's environment on `sys.path`. Quix Streams therefore gets the older
confluent-kafka that it pins, and all peers share the same Python, numpy and scikit-learn.
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

CACHE_DIRECTORY = user_cache_path("newsdesk") / "benchmarks"


def install(name: str) -> Path:
    """Install the requirements in `name`.txt on first use, and return their directory."""
    requirements_file = Path(__file__).with_name(f"{name}.txt")
    digest = hashlib.sha256(requirements_file.read_bytes() + sys.version.encode()).hexdigest()
    directory = CACHE_DIRECTORY / f"{name}-{digest[:12]}"
    if not directory.exists():
        print(f"Installing {name} in {directory}", file=sys.stderr)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            target = Path(temporary_directory) / name
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run(
                [*pip, "--target", target, "-r", requirements_file], check=True, stdout=sys.stderr
            )
            target.rename(directory)
    return directory


def add_to_path(name: str) -> None:
    """Make the libraries of `name`.txt importable in this process."""
    directory = str(install(name))
    if directory not in sys.path:
        sys.path.insert(0, directory)
