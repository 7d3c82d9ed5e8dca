"""A taxonomy: its topics, their parents and their descriptions."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ...articles.records import normalize_label
from ..errors import TrainingError

MAX_LEVELS = 32


@dataclass
class Topic:
    parent: str = ""
    """Empty for a top-level topic."""
    name: str = ""
    definition: str = ""
    keywords: str = ""
    synonyms: tuple[str, ...] = ()
    """Other spellings of its label, such as a URI or its name in English."""
    retired: bool = False


@dataclass
class Taxonomy:
    path: Path
    topics: dict[str, Topic] = field(default_factory=dict)
    """Keyed by code. Includes parents that have no row in the file."""

    def get_lineage(self, code: str) -> list[str]:
        ancestors = [code]
        while parent := self.topics[ancestors[-1]].parent:
            if parent in ancestors:
                cycle = " > ".join([parent, *reversed(ancestors[ancestors.index(parent) :])])
                raise TrainingError(f"{self.path}: the taxonomy has a cycle: {cycle}")
            if len(ancestors) == MAX_LEVELS:
                raise TrainingError(f"{self.path}: {code!r} is more than {MAX_LEVELS} levels deep")
            ancestors.append(parent)
        return ancestors[::-1]

    def build_aliases(self) -> dict[str, str]:
        """Map each code, path and unambiguous name, after `normalize_label`, to its code."""
        aliases: dict[str, str] = {}
        for get_spellings in (lambda topic: topic.synonyms), (lambda topic: [topic.name]):
            codes_by_key: dict[str, set[str]] = defaultdict(set)
            for code, topic in self.topics.items():
                for name in filter(None, get_spellings(topic)):
                    codes_by_key[normalize_label(name)].add(code)
            for key, codes in codes_by_key.items():
                active_codes = [code for code in codes if not self.topics[code].retired] or [*codes]
                if len(active_codes) == 1:
                    aliases[key] = active_codes[0]
        for code in self.topics:
            names = [self.topics[node].name for node in self.get_lineage(code)]
            for separator in ("/", " > ") if len(names) > 1 and all(names) else ():
                aliases.setdefault(normalize_label(separator.join(names)), code)
        aliases |= {normalize_label("/".join(self.get_lineage(code))): code for code in self.topics}
        return aliases | {normalize_label(code): code for code in self.topics}

    def get_active_lineage(self, code: str) -> list[str]:
        return [node for node in self.get_lineage(code) if not self.topics[node].retired]

    def find_leaves(self, depth: int | None) -> set[str]:
        """Return the codes of the active topics that have no children within `depth` levels."""
        lineages = {tuple(self.get_active_lineage(code)[:depth]) for code in self.topics} - {()}
        children = Counter(lineage[:-1] for lineage in lineages)
        return {lineage[-1] for lineage in lineages if not children[lineage]}
