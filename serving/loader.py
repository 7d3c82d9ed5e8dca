"""Builds a pipeline from a model source, tag lists and rules, and rebuilds it when they change."""

import os
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..articles.records import Article
from ..models.model import Model
from ..models.prediction import Predictor
from ..models.router import Router
from .pipeline import Facet, Pipeline
from .rules.matcher import RuleMatcher, resolve_rules
from .rules.rule import Rule, RuleErrorHandler, read_rule_file
from .settings import FacetSettings
from .sources import ModelSource, open_source, read_file_signature

_WARM_UP_ARTICLE = Article(title="Warm-up article", body="Loads the compiled code")


class WatchedValue[T]:
    """A value that is loaded again when its signature changes. The first load raises."""

    def __init__(self, get_signature: Callable[[], Hashable], load: Callable[[bool], T]) -> None:
        self._get_signature, self._load = get_signature, load
        self._signature = get_signature()
        self.value = load(False)

    def refresh(self, is_forced: bool) -> bool:
        """Return whether `value` was replaced. A failed load raises once, and keeps `value`."""
        signature = self._get_signature()
        if signature == self._signature and not is_forced:
            return False
        self._signature = signature
        self.value = self._load(is_forced)
        return True


class PipelineLoader:
    """Its inputs fail independently: a broken rule file does not block a new model."""

    def __init__(
        self, source: ModelSource, on_unknown_label: RuleErrorHandler | None = None
    ) -> None:
        """`read_rule_file` describes `on_unknown_label`."""
        self._on_unknown_label = on_unknown_label
        self._facets = WatchedValue(source.get_model_signature, self._warm_up(source.load_facets))
        self._listed_models = WatchedValue(self._get_tag_list_signatures, self._apply_tag_lists)
        self._file_rules = WatchedValue(self._get_rule_file_signatures, self._read_rule_files)
        self._page_rules = WatchedValue(source.get_rule_signature, lambda _: source.load_rules())
        self._matcher: RuleMatcher | None = None
        self.pipeline = self._build_pipeline()

    def refresh(self, is_forced: bool = False) -> list[str]:
        """Replace `pipeline` if any of its inputs changed. Return a message for each failure."""
        errors, has_changed = [], False
        for subject, watched in (
            (f"model {', '.join(self.pipeline.models)}", self._facets),
            ("the previous tag list", self._listed_models),
            ("the previous rules", self._file_rules),
            ("the previous rules", self._page_rules),
        ):
            try:
                has_changed |= watched.refresh(is_forced)
            except Exception as error:  # Whatever is wrong with the new value, the old one works.
                errors.append(f"keeping {subject}: {error}")
        if has_changed:
            self.pipeline = self._build_pipeline()
        return errors

    @staticmethod
    def _warm_up(load_facets: Callable[[bool], list[Facet]]) -> Callable[[bool], list[Facet]]:
        """Load the compiled kernels with the models, so that no batch waits for them."""

        def load_and_predict(is_forced: bool) -> list[Facet]:
            Pipeline(facets := load_facets(is_forced)).predict([_WARM_UP_ARTICLE])
            return facets

        return load_and_predict

    def _get_tag_lists(self) -> list[tuple[Path, Predictor]]:
        return [
            (Path(facet.settings.names), model)
            for facet in self._facets.value
            if facet.settings.names
            for model in facet.router.models.values()
        ]

    def _get_tag_list_signatures(self) -> Hashable:
        return tuple((read_file_signature(path), model) for path, model in self._get_tag_lists())

    def _apply_tag_lists(self, _: bool) -> dict[Predictor, Predictor]:
        """Map each loaded model to the same model with the current tag list."""
        return {
            model: model.with_names(path) if isinstance(model, Model) else model
            for path, model in self._get_tag_lists()
        }

    def _get_facets(self) -> list[Facet]:
        listed = self._listed_models.value
        return [
            replace(
                facet,
                router=Router(
                    {tag: listed.get(m, m) for tag, m in facet.router.by_language.items()}
                ),
            )
            if facet.settings.names
            else facet
            for facet in self._facets.value
        ]

    def _get_rule_paths(self) -> dict[Path, str]:
        """Map each rule file to the first facet that names it: the default of its rows."""
        paths: dict[Path, str] = {}
        for facet in self._facets.value:
            if facet.settings.rules:
                paths.setdefault(Path(facet.settings.rules), facet.name)
        return paths

    def _get_rule_file_signatures(self) -> Hashable:
        """A row's label may become valid or invalid with another model, tag list or new class."""
        if not (paths := self._get_rule_paths()):
            return ()
        models = (model for facet in self._get_facets() for model in facet.router.models.values())
        classes = ((model.id, len(model.scheme.hierarchy.labels)) for model in models)
        return *map(read_file_signature, paths), *classes

    def _read_rule_files(self, _: bool) -> list[Rule]:
        schemes = {facet.name: facet.router.schemes for facet in self._get_facets()}
        return [
            rule
            for path, facet_name in self._get_rule_paths().items()
            for rule in read_rule_file(path, schemes, facet_name, self._on_unknown_label)
        ]

    def _build_pipeline(self) -> Pipeline:
        facets = self._get_facets()
        schemes = {facet.name: facet.router.schemes for facet in facets}
        rules = resolve_rules([*self._page_rules.value, *self._file_rules.value], schemes)
        # An online update arrives every second, and seldom changes what the rules resolve to.
        if not self._matcher or self._matcher.rules != rules:
            self._matcher = RuleMatcher(rules) if rules else None
        return Pipeline(facets, self._matcher)


def load(*models: str | os.PathLike[str], **options: Any) -> Pipeline:
    """Load a project file or model files. `options` are those of `newsdesk classify`."""
    source = open_source([os.fspath(model) for model in models], FacetSettings(**options), options)
    return PipelineLoader(source).pipeline
