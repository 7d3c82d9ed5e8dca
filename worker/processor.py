"""Convert each message to a label, a tombstone or a dead letter."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from ..articles.errors import ArticleError, NewsdeskError, SizeLimitError
from ..articles.messages import select_withdrawals
from ..articles.output.codecs import Codecs
from ..articles.output.columns import RecordColumns, define_struct
from ..articles.records import Article, Deletion, Source, get_labels
from ..broker.messages import Message, Messages, Outputs, compute_message_size
from ..models.features.chunks import iter_chunk_slices
from ..serving.pipeline import Pipeline, Predictions
from . import headers
from .dead_letters import build_dead_letters, get_rejection_error
from .settings import WorkerSettings

_Source = define_struct(*Source.__annotations__)


class MessageBatch(NamedTuple):
    """Consecutive messages of one traffic type. `articles[i]` was parsed from `messages[i]`."""

    traffic: str
    messages: Messages
    articles: list[Article]
    tombstones: list[tuple[Message, bytes]]
    """Pairs of a message and the key of the story that it deletes."""
    rejects: list[tuple[Message, Exception]]

    def reject(self, errors: Mapping[int, Exception]) -> tuple[MessageBatch, list[int]]:
        """Return the batch with the articles in `errors` as rejects, and the other indices."""
        kept = [index for index in range(len(self.messages)) if index not in errors]
        return self._replace(
            messages=self.messages.select_rows(kept),
            articles=[self.articles[index] for index in kept],
            rejects=self.rejects + [(self.messages[index], errors[index]) for index in errors],
        ), kept


class EncodedBatch(NamedTuple):
    """`batch` and `predictions` omit the articles whose labels could not be encoded."""

    batch: MessageBatch
    predictions: Predictions
    outputs: Outputs


class Processor:
    """`parse_messages` and `build_outputs` may be retried after a codec's RetriableError."""

    def __init__(
        self,
        settings: WorkerSettings,
        codecs: Codecs,
        size_limits: Mapping[str, int],
        get_input_topic_id: Callable[[], str] = str,
    ) -> None:
        self._settings, self._size_limits = settings, size_limits
        self._get_input_topic_id = get_input_topic_id
        self._parser, self._encode = codecs.parser, codecs.encode
        self._key_registrar = codecs.key_registrar
        self._is_reclassifying = settings.from_time is not None
        self._label_headers = headers.LabelHeaderCache()
        self._filter_headers = headers.HeaderFilter(settings.keep_header, self._is_reclassifying)

    def parse_messages(self, messages: Messages, chunk_bytes: int) -> Iterator[MessageBatch]:
        """Yield chunks that the pipeline scores whole, so that no records need concatenating."""
        sizes = [len(value) if value else 0 for value in messages.values]
        for rows in iter_chunk_slices(sizes, chunk_bytes):
            chunk = messages.get_slice(rows.start, rows.stop)
            if self._is_reclassifying:
                yield self._parse_batch("replay", chunk)
            elif not any(chunk.headers):
                yield self._parse_batch("live", chunk)
            else:
                end = 0
                for traffic, group in groupby(map(headers.get_traffic_type, chunk.headers)):
                    start, end = end, end + len([*group])
                    yield self._parse_batch(traffic, chunk.get_slice(start, end))

    def build_outputs(
        self, batch: MessageBatch, predictions: Predictions, pipeline: Pipeline
    ) -> EncodedBatch:
        """Build the labels and tombstones. One that is unencodable or too large is rejected."""
        labels, errors = self._build_labels(batch, predictions.records, pipeline)
        if errors:
            batch, kept_indices = batch.reject(errors)
            return self.build_outputs(batch, predictions.select_rows(kept_indices), pipeline)
        if self._key_registrar:
            keys = batch.messages.keys + [message.key for message, _ in batch.tombstones]
            self._key_registrar.register_schemas(keys, self._settings.input)
        if batch.tombstones:
            batch, labels = self._merge_tombstones(batch, labels)
        return EncodedBatch(batch, predictions, labels)

    def build_dead_letters(self, rejects: Sequence[tuple[Message, Exception]]) -> Outputs:
        topic, topic_id = self._settings.dead_letters, self._get_input_topic_id()
        return Outputs.from_rows(
            build_dead_letters(rejects, topic, self._size_limits[topic], topic_id)
        )

    def _parse_batch(self, traffic: str, messages: Messages) -> MessageBatch:
        articles = self._parser.parse_uniform_batch(messages.values, messages.keys)
        batch = MessageBatch(traffic, messages, articles, [], [])
        if len(articles) == len(messages):
            return batch
        sources, parse = [*messages], self._parser.parse_message
        sources, remaining = sources[: len(articles)], sources[len(articles) :]
        for message in remaining:
            try:
                parsed = [(message, parse(message))]
            except Exception as error:
                cause = get_rejection_error(message, _reraise_if_fatal(error))
                batch.rejects.append((message, cause))
                # The dead letter keeps the text for a retry, but its stories are hidden at once.
                parsed = self._find_withdrawals(message)
            for source, article in parsed:
                if not isinstance(article, Deletion):
                    articles.append(article)
                    sources.append(source)
                elif key := source.key or article.id.encode():
                    batch.tombstones.append((source, key))
                else:
                    batch.rejects.append((source, ArticleError("a tombstone without a key")))
        return batch._replace(messages=Messages.from_rows(sources))

    def _find_withdrawals(self, message: Message) -> list[tuple[Message, Article]]:
        try:
            return select_withdrawals(message, self._parser.parse_metadata(message))
        except Exception as error:
            _reraise_if_fatal(error)
            return []

    def _build_labels(
        self, batch: MessageBatch, records: RecordColumns, pipeline: Pipeline
    ) -> tuple[Outputs, dict[int, Exception]]:
        """Return the label messages, which are valid only if there are no errors."""
        messages, topic = batch.messages, self._settings.output
        positions = messages.topics, messages.partitions, messages.offsets, messages.timestamps
        sources = [*map(_Source, *positions, strict=True)]
        records = RecordColumns(records.columns | {"source": sources})
        values, errors = self._encode_values(batch, records, pipeline.names)
        if errors or not values:
            return Outputs(), errors
        keys: list[Any] = messages.keys
        if not all(keys):
            keys = [key or a.id.encode() for key, a in zip(keys, batch.articles, strict=True)]
        all_headers, distinct_headers = self._build_headers(batch, records, pipeline)
        labels = Outputs([topic] * len(keys), keys, values, all_headers)
        # If the largest key and value fit with every set of headers, all labels fit.
        limit = self._size_limits[topic]
        free_bytes = limit - max(map(len, keys)) - max(map(len, values))
        if all(compute_message_size(None, None, h) <= free_bytes for h in distinct_headers):
            return labels, {}
        return labels, {
            index: self._build_size_error("label")
            for index, label in enumerate(labels)
            if compute_message_size(*label[1:]) > limit
        }

    def _encode_values(
        self, batch: MessageBatch, records: RecordColumns, names: Mapping[str, str]
    ) -> tuple[list[Any], dict[int, Exception]]:
        articles, decode_value = batch.articles, self._parser.decode_value
        try:
            return self._encode(records, articles, map(decode_value, batch.messages), names), {}
        except Exception as error:
            _reraise_if_fatal(error)
        # Encode one article at a time, to isolate those that the codec fails on.
        values, errors = [], {}
        for index, message in enumerate(batch.messages):
            try:
                value = map(decode_value, [message])
                values += self._encode([records[index]], [articles[index]], value, names)
            except Exception as error:
                errors[index] = _reraise_if_fatal(error)
        return values, errors

    def _build_headers(
        self, batch: MessageBatch, records: RecordColumns, pipeline: Pipeline
    ) -> tuple[list[Any], set[tuple[headers.Header, ...]]]:
        """Return each label's headers, and the distinct ones. Labels share them where possible."""
        messages, labels = batch.messages, records.columns["label"]
        all_headers = [*map(self._label_headers.__getitem__, labels)]
        indices = range(len(labels))
        copying = [*(indices if self._is_reclassifying else compress(indices, messages.headers))]
        for index in copying:
            article_headers = messages.headers[index]
            all_headers[index] = self._filter_headers(article_headers) + all_headers[index]
            if headers.has_correlation_id(article_headers):
                scheme = pipeline.models[records[index]["model"]].scheme
                true_labels = batch.articles[index].labels
                if verdict := scheme.score_prediction(true_labels, get_labels(records[index])):
                    all_headers[index] += (headers.build_result_header(verdict.result),)
        # One random label per batch carries its article's timestamp, as a latency sample.
        timestamped = {random.randrange(len(labels))}
        if "reason" in records.columns:
            # A ninjs item without text is forwarded unchanged, so headers give its source.
            for index, article in enumerate(batch.articles):
                if article.no_text:
                    all_headers[index] += (headers.build_source_header(messages[index]),)
                    timestamped.add(index)
        for index in timestamped:
            all_headers[index] += (headers.build_timestamp_header(messages.timestamps[index]),)
        return all_headers, {
            *map(self._label_headers.__getitem__, set(labels)),
            *map(all_headers.__getitem__, [*copying, *timestamped]),
        }

    def _merge_tombstones(
        self, batch: MessageBatch, labels: Outputs
    ) -> tuple[MessageBatch, Outputs]:
        """Merge tombstones and `labels` in offset order, so that no label undoes a deletion."""
        topic, tombstones, rejects = self._settings.output, [], batch.rejects.copy()
        outputs_by_offset = [*zip(batch.messages.offsets, labels, strict=True)]
        for message, key in batch.tombstones:
            tombstone_headers = (
                *self._filter_headers(message.headers),
                headers.build_source_header(message),
                headers.build_timestamp_header(message.timestamp),
            )
            if compute_message_size(key, None, tombstone_headers) <= self._size_limits[topic]:
                outputs_by_offset.append((message.offset, (topic, key, None, tombstone_headers)))
                tombstones.append((message, key))
            else:
                rejects.append((message, self._build_size_error("tombstone")))
        outputs = Outputs.from_rows(row for _, row in sorted(outputs_by_offset, key=itemgetter(0)))
        return batch._replace(tombstones=tombstones, rejects=rejects), outputs

    def _build_size_error(self, output_type: str) -> SizeLimitError:
        topic = self._settings.output
        limit = self._size_limits[topic]
        return SizeLimitError(
            f"the {output_type} exceeds the limit of topic {topic} ({limit:,} bytes)"
        )


def _reraise_if_fatal(error: Exception) -> Exception:
    """Re-raise `error` if it is a `NewsdeskError` other than `ArticleError`.

    Those would affect every message. Any other error, even a bug, must not stop the stream, so
    return it without its traceback, to be dead-lettered.
    """
    if isinstance(error, NewsdeskError) and not isinstance(error, ArticleError):
        raise error
    # The frames of a traceback, including a chained error's, may retain a whole parsed document.
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)
