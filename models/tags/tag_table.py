"""All tags of a model: those that it was trained on, followed by the other listed ones."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import UNSET

from ...articles.output.columns import define_struct
from ...articles.records import Entity
from ..labels.hierarchy import Hierarchy
from .tag_list import TagList

_Entity = define_struct(*Entity.__annotations__)
_QUALIFIED_NAME = re.compile(r"(.+?)\s*[(（]([^()]+)[)）]")
_MAX_SHORTENED_NAMESAKES = 16
"""A surname that more tags share identifies none, and would cost time at each mention."""
_INVERTED_NAME = re.compile(r"([^,]+), ([^,]+)")
_PLURAL = re.compile(r"(.{3,}?)(ies|(?<![aisu])s)")
_KOREAN_PARTICLES = "은 는 이 가 을 를 의 에 와 과 로 도 에서 에게 으로 에서는 까지 부터".split()  # noqa: SIM905


class Spelling(NamedTuple):
    text: str
    tag: int
    type: str
    kind: Literal["listed", "shortened", "singular"] = "listed"


class TagTable:
    def __init__(
        self, trained: Hierarchy | None, tag_list: TagList, removed: Collection[str]
    ) -> None:
        """`removed` holds the trained tags that are no longer assigned."""
        self._list = tag_list
        lineages = {lineage[-1]: lineage for lineage in trained.lineages} if trained else {}
        names = dict(trained.names) if trained else {}
        for label, name, ancestors in zip(
            tag_list.labels, tag_list.names, tag_list.ancestors, strict=True
        ):
            if ancestors or label not in lineages:
                lineages[label] = [*ancestors, label]
            if name != label:
                names[label] = name
        aliases = (trained.aliases if trained else {}) | tag_list.build_aliases()
        aliases = {key: label for key, label in aliases.items() if key != label.casefold()}
        self.hierarchy = Hierarchy(list(lineages.values()), aliases, names)
        self._rows = {label: row for row, label in enumerate(tag_list.labels)}
        self.is_active = np.array([label not in removed for label in lineages])
        self.parents = np.array([*map(self._find_parent, lineages.values())], np.int64)
        """The tag whose mention speaks for this one among its namesakes, or -1."""

    def _find_parent(self, lineage: list[str]) -> int:
        qualified = _QUALIFIED_NAME.fullmatch(lineage[-1]) or _INVERTED_NAME.fullmatch(lineage[-1])
        parent = lineage[-2] if len(lineage) > 1 else qualified[2] if qualified else ""
        return self.hierarchy.class_indices.get(parent, -1)

    def iter_spellings(self) -> Iterator[Spelling]:
        """Yield full names first, since the first of several namesakes wins a tie."""
        names, others = list[Spelling](), list[Spelling]()
        for tag in np.flatnonzero(self.is_active).tolist():
            *ancestors, label = self.hierarchy.lineages[tag]
            name, tag_type, aliases = self.hierarchy.names.get(label, label), "", ()
            if (row := self._rows.get(label)) is not None:
                tag_type, aliases = self._list.types[row], self._list.aliases[row]
            elif ancestors:
                name = name.removeprefix(f"{ancestors[-1]}/")
            names.append(Spelling(name, tag, tag_type))
            others += (Spelling(alias, tag, tag_type) for alias in aliases)
            others += _derive_spellings(names[-1])
        counts = Counter(spelling.text for spelling in others if spelling.kind == "shortened")
        for spelling in names + others:
            if spelling.kind == "shortened" and counts[spelling.text] > _MAX_SHORTENED_NAMESAKES:
                continue
            yield spelling
            if "가" <= spelling.text[-1:] <= "힣":  # Korean joins its particles to the name.
                yield from (spelling._replace(text=spelling.text + p) for p in _KOREAN_PARTICLES)

    def build_entity(self, label: str, text: str) -> Any:
        """Return an `Entity` struct, or None if the tag list lacks `label`."""
        if (row := self._rows.get(label)) is None:
            return None
        tags = self._list
        optional = tags.ids[row], tags.types[row], tags.wikidata[row], text
        return _Entity(label, tags.names[row], *[value or UNSET for value in optional])


def _derive_spellings(name: Spelling) -> Iterator[Spelling]:
    """Yield the forms in which running text has a catalogue entry such as `Tyler, Texas`."""
    text = name.text
    if qualified := _QUALIFIED_NAME.fullmatch(text):
        yield name._replace(text=(text := qualified[1]), kind="shortened")
    if inverted := _INVERTED_NAME.fullmatch(text):
        yield name._replace(text=f"{inverted[2]} {inverted[1]}")
        yield name._replace(text=inverted[1], kind="shortened")
    elif text.endswith("s") and (plural := _PLURAL.fullmatch(text)):
        yield name._replace(text=plural[1] + "y" * (plural[2] == "ies"), kind="singular")
