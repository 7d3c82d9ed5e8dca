"""No other test imports the accuracy benchmarks, so a renamed function could break them unseen."""

import importlib

import pytest
from click.testing import CliRunner

ACCURACY_MODULES = "table", "estimate", "label_noise", "lengths", "teacher"


@pytest.mark.parametrize("name", ["day_one.__main__", *(f"accuracy.{x}" for x in ACCURACY_MODULES)])
def test_accuracy_benchmark_prints_its_usage(name):
    result = CliRunner().invoke(importlib.import_module(f"benchmarks.{name}").main, ["--help"])
    assert result.exit_code == 0
    assert "--data" in result.output
