"""Train a model from files or articles. Both `newsdesk train` and the Python API call this."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..articles import files
from ..articles.archives.reader import Source, read_archive
from ..articles.errors import ArticleError, IncompleteFileError
from ..articles.frames import is_frame, to_articles
from ..articles.messages import to_article
from ..articles.records import Article, normalize_label
from ..articles.settings import ParserSettings
from .errors import TrainingError
from .labels.hierarchy import Hierarchy, from_taxonomy
from .labels.label_map import LabelMap, read_label_map
from .labels.taxonomy_file import read_taxonomy
from .model import Model
from .settings import TrainingSettings
from .tags.training import is_tag_corpus, train_tag_model
from .training.corpus import Corpus, build_corpus, build_path_hierarchy
from .training.pipeline import train_model
from .training.splits import split_holdout
from .training.suspects import Suspect, find_label_errors
from .weak.semi_supervised import sample_archive, train_semi_supervised
from .weak.settings import WeakSupervisionSettings
from .weak.static_teacher import StaticTeacher
from .weak.teacher import load_teacher


class TrainingResult(NamedTuple):
    model: Model
    held_out: list[Article]
    suspects: Sequence[Suspect] = ()


def train(corpus: Source | Iterable[Source] = (), **options: Any) -> Model:
    """Train on files, directories, articles, or a pandas, Polars or Arrow table.

    The keywords are the command's options: the fields of `TrainingSettings`, `ParserSettings` and
    `WeakSupervisionSettings`. `unlabelled` accepts the same types as `corpus`, and `field` also
    accepts a dict. An invalid record raises `ArticleError`.
    """
    field = options.get("field", ())
    pairs = map("=".join, field.items()) if isinstance(field, Mapping) else field
    options["field"] = (field,) if isinstance(field, str) else tuple(pairs)
    parser_settings = _pop_settings(ParserSettings, options)
    if (unlabelled := options.pop("unlabelled", None)) is not None:
        options["unlabelled"] = _to_sources(unlabelled, parser_settings)
    supervision = _pop_settings(WeakSupervisionSettings, options)
    return run_training(
        _to_sources(corpus, parser_settings),
        TrainingSettings(**options),
        parser_settings,
        supervision,
    ).model


def run_training(
    corpus: Iterable[Source],
    settings: TrainingSettings,
    parser_settings: ParserSettings,
    supervision: WeakSupervisionSettings,
    holdout: float | None = None,
    on_error: files.ErrorHandler | None = None,
    report_progress: Callable[[str], object] = str,
    find_suspects: bool = False,
) -> TrainingResult:
    """Read `corpus` and train a model, reserving the fraction `holdout` of it for testing.

    `on_error` is called for each invalid record, and `report_progress` at the start of each step.
    With `find_suspects`, the result also lists the probable label errors.
    """
    if settings.names and supervision.unlabelled:
        raise TrainingError("--names cannot be combined with --unlabelled")
    taxonomy = (
        read_taxonomy(Path(settings.taxonomy), settings.language) if settings.taxonomy else None
    )
    teacher = (
        load_teacher(os.fspath(supervision.teacher), report_progress)
        if supervision.teacher
        else None
    )
    label_map = read_label_map(Path(settings.label_map)) if settings.label_map else LabelMap()
    known_labels = {*label_map.renames, *(taxonomy.build_aliases() if taxonomy else ())}
    unlabelled, depth = supervision.unlabelled, supervision.depth
    encoder = teacher if isinstance(teacher, StaticTeacher) else None
    if teacher and not encoder and not unlabelled:
        raise TrainingError(
            f"--teacher {teacher.name} is a transformer, which needs --unlabelled; with labelled "
            "articles alone, pass static embeddings such as minishlab/potion-multilingual-128M"
        )

    def build_hierarchy(labels: Mapping[str, int]) -> Hierarchy | None:
        if taxonomy and (labels or unlabelled):
            return from_taxonomy(labels, taxonomy, depth, include_unused=bool(unlabelled))
        if teacher and not labels:
            labels = dict.fromkeys(filter(None, map(label_map.apply, teacher.labels)), 1)
        if unlabelled and not labels:
            raise TrainingError("without labelled articles, --taxonomy must list the classes")
        return build_path_hierarchy(labels, depth)

    source_names: list[str] = []
    sources = iter(corpus)
    first_sources = list(islice(sources, 1))
    if settings.names and not first_sources:
        if holdout or find_suspects:
            raise TrainingError("--holdout and --suspects need labelled articles")
        return TrainingResult(train_tag_model(None, settings, report_progress, source_names), [])
    reader_notes: list[str] = []
    handle_error = functools.partial(_handle_error, on_error)
    articles = read_archive(
        _record_names(chain(first_sources, sources), source_names),
        parser_settings,
        handle_error,
        reader_notes,
        settings.multi_label,
        lambda label: normalize_label(label) in known_labels,
    )
    labelled_corpus = build_corpus(
        _report_count(articles, report_progress), settings, build_hierarchy, reader_notes
    )

    def train_supervised(subset: Corpus, report_step: Callable[[str], object] = str) -> Model:
        if not is_tag_corpus(subset, settings):
            return train_model(subset, settings, report_step, source_names, encoder=encoder)
        model = train_tag_model(subset, settings, report_step, source_names)
        if teacher:
            model.history.notes.append("The teacher was not used: a label tree cannot stack it.")
        return model

    labelled_articles, held_out, suspects = labelled_corpus.articles, [], []
    if (holdout or find_suspects) and not labelled_articles:
        raise TrainingError("--holdout and --suspects need labelled articles")
    if find_suspects:
        if not labelled_corpus.targets.sum(axis=0).all():
            raise TrainingError("--suspects needs a labelled article in every class of --taxonomy")
        suspects = find_label_errors(labelled_corpus, train_supervised, report_progress)
    if holdout:
        train_rows, held_out = split_holdout(labelled_corpus, holdout)
        labelled_corpus = labelled_corpus.select_rows(train_rows)
    has_all_classes = labelled_corpus.targets.sum(axis=0).all()
    if unlabelled and has_all_classes and is_tag_corpus(labelled_corpus, settings):
        model = train_supervised(labelled_corpus, report_progress)
        model.history.notes.append(
            "The unlabelled articles were not used: there are too many tags."
        )
    elif unlabelled:
        articles = _read_unlabelled(
            _record_names(unlabelled, source_names), parser_settings, handle_error
        )
        archive = sample_archive(
            _report_count(articles, report_progress), labelled_articles, settings
        )
        model = train_semi_supervised(
            labelled_corpus, archive, taxonomy, teacher, settings, report_progress, source_names
        )
    else:
        model = train_supervised(labelled_corpus, report_progress)
    model.history.notes[:0] = reader_notes
    extra_settings = {"teacher": teacher and Path(teacher.name).name, "depth": depth}
    model.history.settings |= {name: value for name, value in extra_settings.items() if value}
    return TrainingResult(model, held_out, suspects)


def _pop_settings[T: (ParserSettings, WeakSupervisionSettings)](
    settings_type: type[T], options: dict[str, Any]
) -> T:
    """Remove the fields of `settings_type` from `options`, and build an instance from them."""
    names = [field.name for field in dataclasses.fields(settings_type) if field.name in options]
    return settings_type(**{name: options.pop(name) for name in names})


def _to_sources(inputs: Any, parser_settings: ParserSettings) -> Iterable[Source]:
    if is_frame(inputs):
        return to_articles(inputs, parser_settings)
    return [inputs] if isinstance(inputs, str | os.PathLike | Mapping | Article) else inputs


def _record_names(sources: Iterable[Source], source_names: list[str]) -> Iterator[Source]:
    """Yield `sources`, appending each file or directory name to `source_names`."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            name = "stdin" if source == "-" else Path(source).resolve().name
            source_names.append(os.fsencode(name).decode(errors="backslashreplace"))
        yield source


def _read_unlabelled(
    sources: Iterable[Source], parser_settings: ParserSettings, on_error: files.ErrorHandler
) -> Iterator[Article]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from files.read([Path(source)], parser_settings, on_error)
        else:
            yield to_article(source, parser_settings)


def _handle_error(on_error: files.ErrorHandler | None, error: ArticleError) -> None:
    # Always fatal: a model trained on part of a file could overwrite a good model.
    if isinstance(error, IncompleteFileError):
        raise IncompleteFileError(f"{error}; no model was made from the part that could be read")
    if on_error is None:
        raise error
    on_error(error)


def _report_count(
    articles: Iterable[Article], report_progress: Callable[[str], object]
) -> Iterator[Article]:
    for count, article in enumerate(articles, 1):
        if count % 1000 == 0:
            report_progress(f"Reading: {count:,} articles")
        yield article
