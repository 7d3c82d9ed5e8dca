"""Retraining: the held-out sample, and the training of a candidate in a child process."""

import csv
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import msgspec

from ..articles.errors import NewsdeskError
from ..articles.records import Article, normalize_label
from ..models.labels.label_map import LabelMap
from ..models.labels.taxonomy_file import read_taxonomy
from ..models.model import Model
from ..serving.project import FacetDefinition
from .state import StateDatabase
from .stories import Labels, Story

MIN_HOLDOUT_LABELS = 30
_MAX_HOLDOUT_LABELS = 1500
_MAX_HOLDOUT_STORIES = 10_000
_HOLDOUT_FRACTION = 0.2
_DEFAULT_HALF_LIFE_DAYS = 365
_TIMEOUT_SECONDS = 12 * 3600


class ReviewedStory(NamedTuple):
    sequence: int
    time: float
    labels: Labels
    review: Literal["audit", "selected"] | None


@dataclass(frozen=True)
class TrainingJob:
    definition: FacetDefinition
    database_path: Path
    stories: Sequence[ReviewedStory]
    is_multi_label: bool
    label_map: LabelMap = field(default_factory=LabelMap)
    """That of the model in service, which may have been promoted with another than the facet's."""

    def train_candidate(self) -> Model:
        if not self.label_map.renames:
            return self._train_model(None)
        with TemporaryDirectory() as directory:
            path = Path(directory, "label-map.csv")
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("from", "to"), *self.label_map.renames.items()])
            return self._train_model(path)

    def _train_model(self, label_map_path: Path | None) -> Model:
        settings = self.definition.training_settings
        settings = replace(
            settings,
            label_map=label_map_path,
            half_life=settings.half_life or _DEFAULT_HALF_LIFE_DAYS,
            multi_label=self.is_multi_label
            if settings.multi_label is None
            else settings.multi_label,
        )
        definition = replace(self.definition, training_settings=settings)
        # As in `newsdesk train`, an invalid record of the archive is skipped.
        return definition.train(self._read_articles(), on_error=lambda _: None).model

    def _read_articles(self) -> list[Article]:
        """Undo the label map, which training applies, and omit labels that the taxonomy lacks."""
        settings = self.definition.training_settings
        old_labels = {new: old for old, new in self.label_map.renames.items()}
        taxonomy = settings.taxonomy and read_taxonomy(settings.taxonomy, settings.language)
        aliases = taxonomy.build_aliases() if taxonomy else None
        with StateDatabase(self.database_path) as database:
            texts = database.read_texts([story.sequence for story in self.stories])
        articles = []
        for story in self.stories:
            labels = tuple(
                old_labels.get(label, label)
                for label in story.labels
                if aliases is None or normalize_label(label) in aliases
            )
            if labels and (text := texts.get(story.sequence)):
                date = text.date or datetime.fromtimestamp(story.time, UTC).isoformat()
                articles.append(
                    msgspec.structs.replace(text, labels=labels, date=date, review=story.review)
                )
        return articles


def select_holdout(stories: Sequence[Story], facet: str) -> list[Story] | None:
    """Return the newest of `stories` that are a fair sample, or None if they have too few labels.

    A corrected story is a fair sample only together with the uncorrected ones around it, so it
    counts once its review window has ended.
    """
    sample = [
        story
        for story in stories
        if (feedback := story.facets[facet]).is_fair or (story.is_closed and feedback.served)
    ]
    is_labelled = [s.facets[facet].is_fair or s.facets[facet].is_mistake for s in sample]
    target = min(max(_HOLDOUT_FRACTION * sum(is_labelled), MIN_HOLDOUT_LABELS), _MAX_HOLDOUT_LABELS)
    start, label_count = len(sample), 0
    while start > max(len(sample) - _MAX_HOLDOUT_STORIES, 0) and label_count < target:
        start -= 1
        label_count += is_labelled[start]
    return sample[start:] if label_count >= MIN_HOLDOUT_LABELS else None


def start_child_process(job: TrainingJob) -> Future[Model]:
    """Run `job` at a low priority. The child only returns a model, and exits with its parent."""

    def wait_for_child() -> None:
        try:
            result.set_result(_run_child(job))
        except Exception as error:
            result.set_exception(error)

    result = Future[Model]()
    threading.Thread(target=wait_for_child, daemon=True).start()
    return result


def _run_child(job: TrainingJob) -> Model:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_train_in_child, args=(job, sender), daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            if not receiver.poll(_TIMEOUT_SECONDS):
                raise NewsdeskError(f"training timed out after {_TIMEOUT_SECONDS} s")
            result = receiver.recv()
        except EOFError, OSError:
            process.join()
            raise NewsdeskError(f"training exited with status {process.exitcode}") from None
        finally:
            process.kill()
            process.join()
    if isinstance(result, str):
        raise NewsdeskError(result)
    return result


def _train_in_child(job: TrainingJob, sender: Connection) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(10)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        sender.send(job.train_candidate())
    except Exception as error:
        sender.send(str(error) or repr(error))
