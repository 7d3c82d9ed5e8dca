"""Label a Spark table: `table.mapInArrow(labeller(model), SCHEMA)`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from ...articles.errors import require_extra
from ...articles.frames import iter_rows, parse_row
from ...articles.records import Article, LabelRecord
from ..model import Model
from ..prediction import PredictionSettings

require_extra("tables", "labelling a Spark table")

import pyarrow as pa  # noqa: E402

from ...articles.output import arrow  # noqa: E402

Batches = Iterable[pa.RecordBatch]


class _Pipeline(Protocol):
    def classify(self, articles: Iterable[Article]) -> list[LabelRecord]: ...


def labeller(model: Model | _Pipeline, **options: Any) -> Callable[[Batches], Batches]:
    """Return a function for `mapInArrow`, serialised with `model`.

    `model` is a model with the `options` of `classify`, or the result of `serving.load`. An invalid
    row gets a record with a reason and no label, so that it does not fail the job.
    """
    if isinstance(model, Model):
        PredictionSettings(**options)  # Raise on the driver, not on each executor.
    elif options:
        raise TypeError(f"pass {', '.join(options)} to serving.load, not to labeller")
    return functools.partial(_classify_batches, functools.partial(model.classify, **options))


def _classify_batches(
    classify: Callable[[list[Article]], list[LabelRecord]], batches: Batches
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        articles = [parse_row(*row, keep_going=True) for row in enumerate(iter_rows(batch))]
        yield arrow.to_record_batch(classify(articles))


def _to_spark_type(arrow_type: pa.DataType) -> str:
    if isinstance(arrow_type, pa.MapType):
        return f"map<string, {_to_spark_type(arrow_type.item_type)}>"
    if isinstance(arrow_type, pa.ListType):
        return f"array<{_to_spark_type(arrow_type.value_type)}>"
    if isinstance(arrow_type, pa.StructType):
        return f"struct<{', '.join(f'`{f.name}`: {_to_spark_type(f.type)}' for f in arrow_type)}>"
    return str(arrow_type)


SCHEMA = ", ".join(f"`{field.name}` {_to_spark_type(field.type)}" for field in arrow.SCHEMA)
"""The schema of the label records, as a Spark DDL string."""
