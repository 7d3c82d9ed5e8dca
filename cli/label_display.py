"""Print a label record on the terminal."""

import shutil
import sys

import click

from ..articles.records import FacetRecord, LabelRecord, format_rule, get_confidence, get_labels
from .terminal import escape_controls

_LABEL_WIDTH = 22


def print_label(record: LabelRecord, remark: str = "", hidden_reason: str | None = None) -> None:
    """Print `record`. If `hidden_reason` is set, it and the id replace the title.

    Each further facet that has a label gets an indented line.
    """
    label = escape_controls(_format_labels(record) or "(no label)").ljust(_LABEL_WIDTH)
    confidence = get_confidence(record)
    remark = remark or record.get("reason") or _describe_decision(record)
    remark = remark and escape_controls(f"  ({remark})")
    title = escape_controls(
        f"[{hidden_reason}] {record['id']}" if hidden_reason else record["title"] or record["id"]
    )
    max_title_length = max(shutil.get_terminal_size().columns - len(label) - len(remark) - 8, 20)
    if sys.stdout.isatty() and len(title) > max_title_length:
        title = title[: max_title_length - 1] + "…"
    colour = "yellow" if confidence < 0.5 else "green"
    columns = click.style(f"{confidence:4.0%}", fg=colour), click.style(label, bold=True), title
    click.echo("  ".join(columns) + click.style(remark, dim=True))
    for name, facet in record.get("facets", {}).items():
        if labels := _format_labels(facet):
            decision = _describe_decision(facet)
            line = escape_controls(f"{name}: {labels}{decision and f'  ({decision})'}")
            click.echo(click.style(f"      {line}", dim=True))


def _format_labels(facet: FacetRecord | LabelRecord) -> str:
    names = {entity["label"]: entity["name"] for entity in facet.get("entities", ())}
    if facet["label"] and "name" in facet:
        names[facet["label"]] = facet["name"]
    return ", ".join(names.get(label, label) for label in get_labels(facet))


def _describe_decision(facet: FacetRecord | LabelRecord) -> str:
    if facet.get("decided_by") == "editor":
        return f"by {facet.get('editor', 'an editor')}"
    if facet.get("decided_by") != "rule":
        return ""
    rules = map(format_rule, facet.get("rules", ()))
    return f"by rule: {'; '.join(rules)}".removesuffix(": ")
