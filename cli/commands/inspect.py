"""`newsdesk inspect`: show a model file's metadata."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import click

from ..options import add_option
from ..terminal import escape_controls


@click.command("inspect")
@click.argument("path", metavar="MODEL", type=click.Path(True, dir_okay=False, path_type=Path))
@add_option("--facet", metavar="NAME", help="The facet of a project file.  [default: the first]")
@add_option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def command(path: Path, facet: str | None, as_json: bool) -> None:
    """Show a model's origin, settings, vocabulary, classes and training notes."""
    import orjson

    from ...serving.sources import load_model

    model = load_model(path, facet)
    metadata = model.history
    summary = {
        "model": model.id,
        "method": model.method,
        "multi_label": model.multi_label,
        "trained": metadata.trained,
        "articles": metadata.articles,
        "pseudo_labelled": metadata.pseudo_labelled,
        "calibrated": model.calibrated,
        "validated_accuracy": metadata.accuracy,
        "validated_micro_f1": metadata.micro_f1,
        "files": metadata.sources,
        "settings": metadata.settings,
        "vocabulary": metadata.vocabulary_sizes,
        "blend": metadata.stacking_weights,
        "label_map": model.label_map.renames,
        "classes": dict(zip_longest(model.labels, metadata.class_sizes, fillvalue=0)),
        "names": model.names,
        "notes": metadata.notes,
    }
    if as_json:
        click.echo(orjson.dumps(summary, option=orjson.OPT_INDENT_2))
        return
    summary["calibrated"] = (
        "yes" if model.calibrated else "no: uncalibrated, so confidence is a guess"
    )
    word_count = metadata.vocabulary_sizes.get("words", 1)
    summary["vocabulary"] = {
        step: f"{size:,} ({size / word_count:.0%})"
        for step, size in metadata.vocabulary_sizes.items()
    }
    if metadata.micro_f1 is not None:
        del summary["validated_accuracy"]
    names = summary.pop("names")
    summary["classes"] = {
        f"{label} {names.get(label, '')}".strip(): size
        for label, size in summary["classes"].items()
    }
    for name, value in summary.items():
        for line in _format_field(name.replace("_", " ").capitalize().replace(" f1", "-F1"), value):
            click.echo(escape_controls(line))


def _format_field(name: str, value: Any) -> list[str]:
    if not isinstance(value, dict | list):
        return [f"{name:<20}{value}"] if value else []
    if isinstance(value, dict):
        width = max(map(len, value), default=0)
        value = [f"{key:<{width}}  {item}" for key, item in value.items()]
    return ["", name, *(f"  {row}" for row in value)] if value else []
