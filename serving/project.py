"""The project file: the store, the facets, and the options of each command."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ..articles.errors import NewsdeskError
from ..articles.records import Article
from ..articles.settings import ParserSettings
from ..models.settings import TrainingSettings
from ..models.weak.settings import WeakSupervisionSettings
from .options import convert_value, describe_unknown_key, get_options
from .settings import FacetSettings
from .store import ModelStore, StoreError
from .store.model_store import DEFAULT_KEEP_MODELS

if TYPE_CHECKING:
    from ..models.api import Source, TrainingResult

DEFAULT_PROJECT_PATH = Path("newsdesk.toml")
_MAX_FILE_BYTES = 1 << 20
_FACET_NAME_PATTERN = re.compile(r"[^\W\d_][\w-]{0,63}")


class ProjectError(NewsdeskError):
    """The project file is invalid."""


@dataclass(frozen=True)
class StoreSettings:
    store: Annotated[str, "The model store.", "DIRECTORY|URL"] = "store"
    keep_models: Annotated[int, "Keep this many models of each facet.", "N"] = DEFAULT_KEEP_MODELS

    def __post_init__(self) -> None:
        if self.keep_models < 2:
            raise ValueError(f"keep_models must be 2 or more, got {self.keep_models}")


@dataclass(frozen=True)
class _ArchiveSettings:
    archive: Annotated[tuple[Path, ...], "The labelled articles.", "PATH"] = ()


_TRAINING_CLASSES = TrainingSettings, WeakSupervisionSettings, ParserSettings
FACET_KEYS = frozenset(
    key
    for settings_class in (_ArchiveSettings, *_TRAINING_CLASSES, FacetSettings)
    for key in get_options(settings_class)
)


@dataclass(frozen=True)
class FacetDefinition:
    """A `[facets.NAME]` table, on top of the `[train]` table and the top-level keys."""

    name: str
    archive: tuple[Path, ...] = ()
    training_settings: TrainingSettings = field(default_factory=TrainingSettings)
    supervision: WeakSupervisionSettings = field(default_factory=WeakSupervisionSettings)
    parser_settings: ParserSettings = field(default_factory=ParserSettings)
    """For reading `archive`."""
    settings: FacetSettings = field(default_factory=FacetSettings)
    own_keys: frozenset[str] = frozenset()
    """The keys that the facet's own table sets."""

    def train(self, extra_sources: Iterable[Source] = (), **options: Any) -> TrainingResult:
        """Train on `archive` and `extra_sources`. `options` are keywords of `run_training`."""
        from ..models.api import run_training

        for path in (*self.archive, *self.supervision.unlabelled):
            if str(path) != "-" and not path.exists():
                raise ProjectError(f"facet {self.name}: no such file or directory: {path}")
        sources = self.archive or self._describe_classes()
        return run_training(
            [*sources, *extra_sources],
            self.training_settings,
            self.parser_settings,
            self.supervision,
            **options,
        )

    def _describe_classes(self) -> list[Article]:
        """If the taxonomy is the only input, return each class's description as an article."""
        from ..models.labels.taxonomy_file import read_taxonomy

        settings = self.training_settings
        if not settings.taxonomy or self.supervision.unlabelled:
            return []
        taxonomy = read_taxonomy(settings.taxonomy, settings.language)
        return [
            Article(
                id=f"class:{code}",
                title=(topic := taxonomy.topics[code]).name or code,
                body=f"{topic.definition} {topic.keywords}".strip(),
                labels=(code,),
            )
            for code in sorted(taxonomy.find_leaves(self.supervision.depth))
        ]


@dataclass(frozen=True)
class Project:
    path: Path
    store: ModelStore
    facets: Mapping[str, FacetDefinition]
    """In the order of the file. The first provides a record's top-level fields."""
    document: Mapping[str, Any]
    """The parsed TOML. The command line validates the keys outside `facets`."""

    def get_facet(self, name: str | None = None) -> FacetDefinition:
        """Return the facet `name`, or the first one."""
        if not self.facets:
            raise ProjectError(f"{self.path} has no [facets.NAME] table")
        if name and name not in self.facets:
            raise ProjectError(
                f"{self.path} has no facet {name}; its facets are {', '.join(self.facets)}"
            )
        return self.facets[name or next(iter(self.facets))]


def is_project_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".toml"


def read_project(path: str | os.PathLike[str]) -> Project:
    """Read a project file. NEWSDESK_STORE overrides its `store`. Raise ProjectError if invalid."""
    path = Path(path)
    document = _read_document(path)
    store_settings = _build_settings(StoreSettings, path, {"": {"store": "store"} | document})
    with locate_errors(path, "store"):
        location = os.environ.get("NEWSDESK_STORE") or store_settings.store
        store = ModelStore(location, store_settings.keep_models)
    facets: dict[str, FacetDefinition] = {}
    for name, table in get_table(path, document, "facets").items():
        with locate_errors(path, f"facets.{name}"):
            if not isinstance(table, dict):
                raise ValueError(f"expected a table such as [facets.section], got {table!r}")
            if not _FACET_NAME_PATTERN.fullmatch(name):
                raise ValueError("a facet's name is a letter and up to 63 letters, digits, _ or -")
            if name.casefold() in map(str.casefold, facets):
                raise ValueError("the name differs from another facet's only in letter case")
        facets[name] = _build_facet(path, document, name, table)
    return Project(path, store, facets, document)


def get_table(path: Path, document: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := document.get(key, {}), dict):
        raise ProjectError(f"{path}: {key}: expected a table, got {table!r}")
    return table


@contextmanager
def locate_errors(path: Path, key: str) -> Iterator[None]:
    """Report an invalid value as a ProjectError that names the file and `key`."""
    try:
        yield
    except (ValueError, StoreError) as error:
        raise ProjectError(f"{path}: {key}{': ' if key else ''}{error}") from None


def override_settings[T](settings: T, values: Mapping[str, Any]) -> T:
    """Return the dataclass `settings` with those `values`, by key, that are its options."""
    options = get_options(type(settings))
    fields = {options[key].field.name: value for key, value in values.items() if key in options}
    return dataclasses.replace(settings, **fields)  # pyright: ignore[reportArgumentType]


def _read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ProjectError(f"cannot read the project file {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise ProjectError(f"{path} is larger than {_MAX_FILE_BYTES:,} bytes: not a project file")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ProjectError(f"{path} is not valid TOML in UTF-8: {error}") from None


def _build_facet(
    path: Path, document: Mapping[str, Any], name: str, table: Mapping[str, Any]
) -> FacetDefinition:
    prefix = f"facets.{name}."
    for key in table:
        if key not in FACET_KEYS:
            raise ProjectError(f"{path}: {prefix}{key}: {describe_unknown_key(key, FACET_KEYS)}")
    tables = {"": document, "train.": get_table(path, document, "train"), prefix: table}
    return FacetDefinition(
        name,
        _build_settings(_ArchiveSettings, path, {prefix: table}).archive,
        _build_settings(TrainingSettings, path, tables),
        _build_settings(WeakSupervisionSettings, path, tables),
        _build_settings(ParserSettings, path, tables),
        _build_settings(FacetSettings, path, tables),
        frozenset(table),
    )


def _build_settings[T](
    settings_class: type[T], path: Path, tables: Mapping[str, Mapping[str, Any]]
) -> T:
    """`tables` maps the prefix of each table's keys to the table. A later table wins."""
    fields, qualified_keys = {}, {}
    for prefix, table in tables.items():
        for key, option in get_options(settings_class).items():
            if key in table:
                qualified_keys[key] = prefix + key
                with locate_errors(path, prefix + key):
                    value = convert_value(key, table[key], option.type, path.parent)
                fields[option.field.name] = value
    with locate_errors(path, ", ".join(qualified_keys.values())):
        return settings_class(**fields)
