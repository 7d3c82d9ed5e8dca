"""Where the models of a pipeline come from."""

import logging
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from ..articles.errors import NewsdeskError
from ..models.model import Model, load
from ..models.online.update import apply_update
from ..models.prediction import Predictor
from ..models.router import Router
from .options import get_options
from .pipeline import Facet
from .project import FacetDefinition, Project, is_project_file, override_settings, read_project
from .rules.rule import Rule
from .settings import FacetSettings
from .store import RULES_DOCUMENT, Promotion, StoreError, StoreUnavailableError

log = logging.getLogger(__name__)


class ModelSource(Protocol):
    """The `get_*_signature` methods are polled, so they must be cheap."""

    paths: Sequence[Path]
    """The local files that it reads, which no command may overwrite."""

    def get_model_signature(self) -> Hashable:
        """Return a value that changes whenever the result of `load_facets` would."""
        ...

    def load_facets(self, is_forced: bool = False) -> list[Facet]:
        """`is_forced` is true after SIGHUP. After an error, the previous facets stay in service."""
        ...

    def get_rule_signature(self) -> Hashable:
        """Return a value that changes whenever the result of `load_rules` would."""
        ...

    def load_rules(self) -> list[Rule]:
        """Return the rules that editors wrote on the review page."""
        ...


class FileSignature(NamedTuple):
    inode: tuple[int, int]
    size_and_mtime: tuple[int, int]


def read_file_signature(path: Path) -> FileSignature | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return FileSignature((stat.st_dev, stat.st_ino), (stat.st_size, stat.st_mtime_ns))


class FileSource:
    """One facet, from a model file or from one file per language."""

    def __init__(self, specifications: Sequence[str | Path], settings: FacetSettings) -> None:
        self.paths: Sequence[Path] = Router.parse_paths(specifications)
        self._specifications, self._settings = specifications, settings
        self._loaded_signatures: Sequence[FileSignature | None] = [None] * len(self.paths)
        self._open_files = ExitStack()

    def get_model_signature(self) -> tuple[FileSignature | None, ...]:
        return tuple(map(read_file_signature, self.paths))

    def load_facets(self, is_forced: bool = False) -> list[Facet]:
        signatures = self.get_model_signature()
        if not is_forced:
            self._reject_overwritten_files(signatures)
        router = Router.load(self._specifications)
        with ExitStack() as open_files:
            # Keeping a file open prevents a replacement from reusing its inode.
            for path in filter(Path.is_file, self.paths):
                open_files.enter_context(path.open("rb"))
            self._open_files.close()
            self._open_files = open_files.pop_all()
        self._loaded_signatures = signatures
        return [Facet("", router, self._settings)]

    def get_rule_signature(self) -> None:
        return None

    def load_rules(self) -> list[Rule]:
        return []

    def _reject_overwritten_files(self, signatures: Sequence[FileSignature | None]) -> None:
        """A file that changed without a new inode may be only partly written."""
        for path, new, old in zip(self.paths, signatures, self._loaded_signatures, strict=True):
            if new and old and new.inode == old.inode and new != old:
                raise NewsdeskError(
                    f"{path} was overwritten in place; move a finished file over it, or send SIGHUP"
                )


class StoreSource:
    """The current model and online update of each facet of a project."""

    def __init__(
        self, project: Project, settings: FacetSettings, overrides: Collection[str]
    ) -> None:
        project.get_facet()  # Raises if there is none.
        facet_paths = [
            path
            for facet in project.facets.values()
            for path in (facet.settings.rules, facet.training_settings.names)
        ]
        self.paths: Sequence[Path] = [project.path, *filter(None, facet_paths)]
        self._project, self._store = project, project.store
        self._settings = {
            name: _merge_settings(facet, settings, overrides)
            for name, facet in project.facets.items()
        }
        self._models: dict[str, Model] = {}
        self._facets: dict[Hashable, Facet] = {}
        self._failure_counts = {"models": 0, "rules": 0}

    def get_model_signature(self) -> Hashable:
        signatures = map(self._get_facet_signature, self._project.facets)
        return self._failure_counts["models"], *signatures

    def load_facets(self, is_forced: bool = False) -> list[Facet]:
        models, facets = {}, {}
        with self._count_failures("models"):
            for name in self._project.facets:
                promotion, _ = signature = self._get_facet_signature(name)
                model = None if is_forced else self._models.get(promotion.model_id)
                model = models[promotion.model_id] = model or self._store.load_model(
                    promotion.model_id
                )
                facet = None if is_forced else self._facets.get(signature)
                facets[signature] = facet or Facet(
                    name,
                    Router.from_model(self._apply_update(model, promotion)),
                    self._settings[name],
                )
        self._models, self._facets = models, facets
        return list(facets.values())

    def get_rule_signature(self) -> Hashable:
        return self._failure_counts["rules"], self._store.get_document_version(RULES_DOCUMENT)

    def load_rules(self) -> list[Rule]:
        with self._count_failures("rules"):
            content = self._store.read_document(RULES_DOCUMENT)
        try:
            return msgspec.json.decode(content or b"[]", type=list[Rule])
        except msgspec.MsgspecError as error:
            raise StoreError(
                f"{RULES_DOCUMENT} in {self._store.location} is damaged: {error}"
            ) from None

    def _get_facet_signature(self, name: str) -> tuple[Promotion, Hashable]:
        promotion = get_required_promotion(self._project, name)
        return promotion, self._store.get_update_version(promotion)

    def _apply_update(self, model: Model, promotion: Promotion) -> Predictor:
        """Apply the promotion's update, unless it is invalid."""
        if (content := self._store.read_update(promotion)) is None:
            return model
        try:
            return apply_update(model, content)
        except NewsdeskError as error:
            log.error("serving model %s without its online update: %s", model.id, error)
            return model

    @contextmanager
    def _count_failures(self, subject: str) -> Iterator[None]:
        """The count is part of the signature, so the next poll retries a transient failure."""
        try:
            yield
        except StoreUnavailableError:
            self._failure_counts[subject] += 1
            raise


def _merge_settings(
    facet: FacetDefinition, settings: FacetSettings, overrides: Collection[str]
) -> FacetSettings:
    """`overrides` beat the facet's own keys, which beat the other options in `settings`."""
    keys = {*overrides, *(_get_non_default_keys(settings) - facet.own_keys)}
    options = get_options(FacetSettings)
    values = {key: getattr(settings, options[key].field.name) for key in keys if key in options}
    return override_settings(facet.settings, values)


def _get_non_default_keys(settings: FacetSettings) -> set[str]:
    return {
        key
        for key, option in get_options(FacetSettings).items()
        if getattr(settings, option.field.name) != option.field.default
    }


def get_required_promotion(project: Project, facet: str) -> Promotion:
    if promotion := project.store.get_current(facet):
        return promotion
    raise StoreError(
        f"facet {facet} has no model in {project.store.location}: "
        f"run `newsdesk train --config {project.path}`"
    )


def load_model(path: str | Path, facet: str | None = None) -> Model:
    """Load a model file, or a project's current model of `facet`, without its online update."""
    if not is_project_file(path):
        return load(path)
    project = read_project(path)
    promotion = get_required_promotion(project, project.get_facet(facet).name)
    return project.store.load_model(promotion.model_id)


def open_source(
    specifications: Sequence[str | Path],
    settings: FacetSettings,
    overrides: Collection[str] | None = None,
) -> ModelSource:
    """Return the source that the `--model` values name: model files, or one project file.

    `overrides` are the keys of `settings` that beat a facet's own. By default, they are those
    whose value is not the default.
    """
    if not any(map(is_project_file, specifications)):
        return FileSource(specifications, settings)
    if len(specifications) > 1:
        raise NewsdeskError("a project file cannot be combined with another model or project file")
    overrides = _get_non_default_keys(settings) if overrides is None else overrides
    return StoreSource(read_project(specifications[0]), settings, overrides)
