"""A model's classes, their ancestors, and their aliases."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from ...articles.records import normalize_label, split_levels
from ..errors import TrainingError
from ..storage.parts import OMIT_IF_EMPTY, Part
from .taxonomy import MAX_LEVELS, Taxonomy

_MIN_PATH_FRACTION = 0.05
_SLASH_BETWEEN_DIGITS = re.compile(r"(?<=\d)/(?=\d)")


@dataclass(eq=False)
class Hierarchy(Part, tag="Hierarchy"):
    lineages: list[list[str]]
    """For each class, the path from its top-level ancestor to itself. A dense model's are
    sorted, so that the classes under any node are contiguous."""
    aliases: dict[str, str]
    """Maps each spelling, after `normalize_label`, to its node."""
    names: dict[str, str] = field(default_factory=dict)
    unused_topics: dict[str, str] = field(default_factory=dict, metadata=OMIT_IF_EMPTY)
    """Maps each active topic of the taxonomy that is not in `lineages` to its parent, or to ""."""

    def __post_init__(self) -> None:
        is_valid = self.lineages and all(self.lineages)
        self.validate_field("lineages", is_valid, "be non-empty lists")
        self.labels = [lineage[-1] for lineage in self.lineages]
        self.class_indices = {label: class_index for class_index, label in enumerate(self.labels)}
        self._lineages: dict[str, tuple[str, ...]] = {}
        self.classes_under: dict[str, slice] = {}
        for class_index, lineage in enumerate(self.lineages):
            for depth, node in enumerate(lineage, 1):
                self._lineages[node] = tuple(lineage[:depth])
                first = self.classes_under.get(node, slice(class_index, None)).start
                self.classes_under[node] = slice(first, class_index + 1)
        for code, parent in self.unused_topics.items():  # A parent comes before its children.
            self._lineages[code] = (*self._lineages.get(parent, ()), code)

    @functools.cached_property
    def _nodes_by_key(self) -> dict[str, str]:
        return {normalize_label(node): node for node in self.classes_under} | self.aliases

    def get_lineage(self, label: str) -> tuple[str, ...]:
        return self._lineages.get(label) or tuple(map(self.resolve_label, _list_prefixes(label)))

    def resolve_label(self, label: str) -> str:
        """Return the node for `label`. If there is none, return `label` with its levels trimmed."""
        if label in self.classes_under:
            return label
        return self._nodes_by_key.get(normalize_label(label)) or "/".join(split_levels(label))


def rename_classes(hierarchy: Hierarchy, renames: Mapping[str, str]) -> Hierarchy:
    """Keep the order of the classes. A renamed one has no ancestors, and its old label as an alias.

    Classes that get the same label are merged.
    """
    paths = ([renames[path[-1]]] if path[-1] in renames else path for path in hierarchy.lineages)
    aliases = hierarchy.aliases | {normalize_label(label): label for label in renames}
    return Hierarchy(
        list({path[-1]: path for path in paths}.values()),
        {key: renames.get(node, node) for key, node in aliases.items()},
        hierarchy.names,
    )


def from_paths(labels: Mapping[str, int], depth: int | None = None) -> Hierarchy:
    """Build a hierarchy from counts of `a/b/c` labels. Each level uses its most frequent spelling.

    A label deeper than `depth` maps to its ancestor at that depth.
    """
    spellings: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for label, path in _split_paths(labels).items():
        if len(path) > MAX_LEVELS:
            raise TrainingError(f"the label {label[:80]!r} has more than {MAX_LEVELS} levels")
        for end, level in enumerate(path, 1):
            spellings[tuple(map(normalize_label, path[:end]))][level] += labels[label]
    lineages: dict[tuple[str, ...], list[str]] = {(): []}
    for keys, spelling_counts in spellings.items():  # A parent always comes before its children.
        parent_lineage = lineages[keys[:-1]]
        level = min(spelling_counts, key=lambda s: (-spelling_counts[s], s))
        lineages[keys] = [*parent_lineage, "/".join([*parent_lineage[-1:], level])][:depth]
    lineages_by_key = {"/".join(keys): lineages[keys] for keys in spellings}
    classes = {tuple(lineages_by_key[normalize_label(label)]) for label in labels}
    return Hierarchy(
        sorted(map(list, classes)), {key: path[-1] for key, path in lineages_by_key.items()}
    )


def _split_paths(labels: Collection[str]) -> dict[str, list[str]]:
    """Return the levels of each label. A slash may also be part of a name, as in `9/11` or `AC/DC`.

    It is if it stands between digits and at most half of the labels are like that, or if under
    `_MIN_PATH_FRACTION` of the labels have a slash and no other starts with the same level.
    """
    paths = {label: split_levels(label) for label in labels}
    nested = {label: path for label, path in paths.items() if len(path) > 1}
    numeric = {label for label in nested if "/" not in _SLASH_BETWEEN_DIGITS.sub("", label)}
    unsplit = numeric if 2 * len(numeric) <= len(labels) else set()
    if len(nested) < _MIN_PATH_FRACTION * len(labels):
        keys = {tuple(map(normalize_label, path)) for path in nested.values()}
        path_counts = Counter(key[0] for key in keys)
        unsplit |= {x for x, path in nested.items() if path_counts[normalize_label(path[0])] == 1}
    unsplit_keys = set(map(normalize_label, unsplit))
    return paths | {
        x: ["/".join(p)] for x, p in nested.items() if normalize_label(x) in unsplit_keys
    }


def from_taxonomy(
    labels: Iterable[str],
    taxonomy: Taxonomy,
    depth: int | None = None,
    include_unused: bool = False,
) -> Hierarchy:
    """Build a hierarchy from the topics named by `labels`, which may be codes, paths or names.

    A topic deeper than `depth` maps to its ancestor at that depth. With `include_unused`, all other
    topics down to the deepest label's level are classes too, and a retired one maps to its parent.
    """
    get_lineage = taxonomy.get_active_lineage if include_unused else taxonomy.get_lineage
    paths = {
        key: tuple(get_lineage(code)[:depth]) for key, code in taxonomy.build_aliases().items()
    }
    if missing := sorted(label for label in labels if not paths.get(normalize_label(label))):
        raise TrainingError(
            f"{taxonomy.path} lacks {len(missing)} of the corpus's labels, such as "
            f"{', '.join(map(repr, missing[:3]))}: add them, or map them with --label-map"
        )
    classes = {paths[normalize_label(label)] for label in labels}
    if include_unused:
        depth = depth or max(map(len, classes), default=None)
        classes |= {tuple(get_lineage(code)) for code in taxonomy.find_leaves(depth)}
    used = {node for path in classes for node in path}
    active = sorted(
        get_lineage(code) for code, topic in taxonomy.topics.items() if not topic.retired
    )
    unused = {path[-1]: "".join(path[-2:-1]) for path in active if path[-1] not in used}
    known = used | unused.keys()
    return Hierarchy(
        sorted(map(list, classes)),
        {key: path[-1] for key, path in paths.items() if path and path[-1] in known},
        {node: name for node in sorted(known) if (name := taxonomy.topics[node].name)},
        unused,
    )


def _list_prefixes(label: str) -> list[str]:
    return list(accumulate(split_levels(label), "{}/{}".format))
