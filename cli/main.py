"""The `newsdesk` command. A subcommand's module is imported only when it is called."""

import importlib
import sys

import click

from .terminal import escape_controls

COMMANDS = {
    "init": "Write a project file for an archive or a taxonomy.",
    "run": "Run all the services of a project on this machine.",
    "models": "List, promote and roll back the models in the store.",
    "train": "Train a model on labelled articles.",
    "evaluate": "Measure a model on labelled articles.",
    "classify": "Label the articles in files or on stdin.",
    "inspect": "Show a model file's metadata.",
    "worker": "Label the articles of a topic.",
    "serve": "Label articles over HTTP.",
    "replay": "Send an archive to a topic.",
    "feed": "Send the new items of web feeds to a topic.",
    "tail": "Show labels as they arrive.",
    "dead-letters": "List the messages that could not be labelled, or retry them.",
    "monitor": "Join editors' corrections to labels and serve the live page.",
    "learn": "Learn from editors' decisions, and retrain.",
    "broker": "Run a local single-node Kafka.",
    "demo": "Run the whole system on a sample or on your own corpus.",
}


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        from .config import add_config_option

        module = importlib.import_module(f".commands.{cmd_name.replace('-', '_')}", __package__)
        return add_config_option(module.command, (cmd_name,))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="newsdesk")
@click.option("--config", metavar="FILE", help="The project file. Every command takes it too.")
def newsdesk(config: str | None) -> None:
    """Classify news articles, from files or from Kafka.

    Every option can also come from the environment: --min-confidence from
    NEWSDESK_MIN_CONFIDENCE, and so on. A flag beats the environment, which beats the project
    file: --config, NEWSDESK_CONFIG or ./newsdesk.toml.
    """


def main() -> None:
    try:
        newsdesk(prog_name="newsdesk")
    except Exception as error:
        # Imported late, so that --help loads nothing but click.
        from ..articles.errors import NewsdeskError, shorten_message
        from ..broker.errors import BrokerError

        if not isinstance(error, NewsdeskError | BrokerError | OSError):
            raise
        sys.exit(f"Error: {escape_controls(shorten_message(str(error)))}")
