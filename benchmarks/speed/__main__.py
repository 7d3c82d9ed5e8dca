"""`python -m benchmarks.speed [PART...]`: compare the speed of newsdesk and its peers on Linux."""

import os
import platform
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from ..corpora import DATA_DIRECTORY
from ..tables import format_table
from . import commands, facets, models, monitor, network, page, registry, serve, topics, training
from .context import BenchmarkContext
from .rounds import HEADER, Row

PARTS = {
    "text": models.measure_text,
    "knn": models.measure_knn,
    "options": models.measure_options,
    "classes": models.measure_class_counts,
    "throughput": topics.measure_throughput,
    "latency": topics.measure_latency,
    "variants": topics.measure_variants,
    "sizes": topics.measure_sizes,
    "formats": topics.measure_formats,
    "network": network.measure_worker,
    "round-trips": network.measure_other_commands,
    "facets": facets.measure_facets,
    "avro": registry.measure_avro,
    "serve": serve.measure_serve,
    "files": commands.measure_files,
    "jobs": commands.measure_jobs,
    "start": commands.measure_startup,
    "monitor": monitor.measure_monitor,
    "page": page.measure_page,
    "fit": training.measure_fit,
    "hierarchy": training.measure_hierarchy,
    "scaling": training.measure_scaling,
}


@click.command(
    epilog="\b\n" + "\n".join(f"{name:11} {part.__doc__}" for name, part in PARTS.items())
)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS), metavar="[PART]...")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=DATA_DIRECTORY,
    help="The directory of corpora.  [default: ../shared/data]",
)
@click.option("--rounds", type=click.IntRange(1), help="Number of rounds.  [default: 3, quick: 1]")
@click.option("--quick", is_flag=True, help="Use small samples, as a smoke test of each part.")
@click.option("--keep-models", is_flag=True, help="Do not retrain when newsdesk's source changes.")
def main(parts: list[str], data: Path, rounds: int | None, quick: bool, keep_models: bool) -> None:
    """Run newsdesk and its peers alternately, and print the ratios. Without a PART, run all."""
    rounds = rounds or (1 if quick else 3)
    rows: list[Row] = []
    try:
        with ExitStack() as cleanup:
            context = BenchmarkContext(data, rounds, quick, keep_models, cleanup)
            for name in parts or PARTS:
                print(f"{time.strftime('%X')} {name}", file=sys.stderr)
                rows += PARTS[name](context)
    finally:
        # If a part fails, still print the results of the earlier parts.
        print(format_table(HEADER, rows))
    print(
        f"\nMedians of {rounds} rounds (lowest–highest){' on small slices' if quick else ''}, "
        f"on atribuna unless named. Python {platform.python_version()}, {os.cpu_count()} "
        f"{platform.machine()} cores, which the broker and the harness share. "
        "Accuracy is newsdesk's / theirs."
    )


if __name__ == "__main__":
    main()
