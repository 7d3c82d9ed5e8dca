from dataclasses import dataclass
from typing import Annotated

import click
import pytest
from click.testing import CliRunner

from newsdesk.cli.options import add_settings_options


@dataclass(frozen=True)
class WindowSettings:
    size_seconds: Annotated[float, "Help.", "-w", "--window", "--span", "SECONDS"] = 1
    is_sliding: Annotated[bool, "Help.", "--slide"] = True
    max_count: Annotated[int | None, "Help."] = None


@dataclass(frozen=True)
class RetentionSettings:
    size_seconds: Annotated[float, "Help.", "--keep-for"] = 2


@click.command()
@add_settings_options("window_settings", WindowSettings)
@add_settings_options("retention_settings", RetentionSettings)
def command(window_settings, retention_settings):
    return window_settings, retention_settings


def parse_settings(*arguments, **variables):
    result = CliRunner().invoke(
        command, arguments, env=variables, standalone_mode=False, catch_exceptions=False
    )
    return result.return_value


def test_flag_and_variable_default_to_the_field_name():
    assert parse_settings("--max-count", "3")[0] == WindowSettings(max_count=3)
    assert parse_settings(NEWSDESK_MAX_COUNT="3")[0] == WindowSettings(max_count=3)


@pytest.mark.parametrize("flag", ["-w", "--window", "--span"])
def test_explicit_flag_sets_the_field(flag):
    assert parse_settings(flag, "5")[0] == WindowSettings(size_seconds=5)


def test_variable_is_named_after_the_first_explicit_long_flag():
    assert parse_settings(NEWSDESK_WINDOW="5")[0] == WindowSettings(size_seconds=5)


def test_field_name_is_neither_flag_nor_variable_if_a_flag_is_explicit():
    assert parse_settings(NEWSDESK_SIZE_SECONDS="5") == (WindowSettings(), RetentionSettings())
    with pytest.raises(click.NoSuchOption, match="--size-seconds"):
        parse_settings("--size-seconds", "5")


def test_explicit_flag_that_defaults_to_true_has_a_negation():
    assert parse_settings("--no-slide")[0] == WindowSettings(is_sliding=False)
    assert parse_settings(NEWSDESK_SLIDE="false")[0] == WindowSettings(is_sliding=False)


def test_fields_of_the_same_name_in_two_classes_are_independent():
    assert parse_settings("--window", "5", "--keep-for", "7") == (
        WindowSettings(size_seconds=5),
        RetentionSettings(size_seconds=7),
    )
