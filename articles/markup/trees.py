"""Read elements, text and links from an HTML or XML tree, ignoring namespace prefixes.

The trees come from turbohtml, which builds one with a third of the work of lxml.
"""

import functools
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from turbohtml import Element, Text

from ..limits import MAX_NAME_CHARACTERS

NON_TEXT_TAGS = frozenset(
    "script style noscript template svg iframe option button nav aside footer title".split()  # noqa: SIM905
)
INLINE_TAGS = frozenset(
    "a abbr b bdi big cite code em font i ins mark nobr q s small span strong sub tt u wbr "  # noqa: SIM905
    "chron city country event location money num object.title org person".split()
)
"""These tags can occur inside a word, as in <b>W</b>ord. Every other tag is a word boundary."""
_HEADING_TERMINATORS = ("p", "table", "li", "form")
"""These tags end a heading that an old page left unclosed."""
_get_tag = attrgetter("tag")


def get_local_name(element: Element) -> str:
    return element.tag.rpartition(":")[2]


def get_children(element: Element | None) -> dict[str, Element]:
    """Map each local name to the first child of `element` with that name."""
    if element is None:
        return {}
    return {
        child.tag.rpartition(":")[2]: child
        for child in element.children[::-1]
        if type(child) is Element
    }


def find_children(element: Element | None, name: str) -> list[Element]:
    nodes = () if element is None else element
    return [node for node in nodes if isinstance(node, Element) and get_local_name(node) == name]


def iter_descendants(root: Element, *names: str) -> Iterator[Element]:
    return (element for element in root.iter_elements() if get_local_name(element) in names)


def get_attribute(element: Element | None, name: str) -> str:
    return "" if element is None else (element.attr(name) or "").strip()


def collapse_whitespace(text: str) -> str:
    """Collapse whitespace runs to one space. To bound memory, stop after the maximum title size."""
    return " ".join(text.split(maxsplit=MAX_NAME_CHARACTERS))


def get_text(element: Element | None) -> str:
    """Return all text in `element` with whitespace collapsed, or "" if `element` is None."""
    return "" if element is None else collapse_whitespace(element.text)


def read_tree(root: Element, title: str = "") -> tuple[str, str, tuple[str, ...]]:
    """Return `title` (or else the first heading), the text with one line per block, and the links.

    This modifies the tree under `root`. Plain paragraphs are handled entirely in native code.
    """
    tags = _group_tags(frozenset(map(_get_tag, root.iter_elements())))
    for element in [*root.iter_elements(tags.non_text)] if tags.non_text else ():
        element.clear()  # Keep the empty element as a word boundary.
    anchors = [*root.iter_elements(tags.links)] if tags.links else ()
    targets = [(anchor.attr("href") or "").strip() for anchor in anchors]
    links = tuple([link for link in targets if link and not link.startswith(("#", "javascript:"))])
    if tags.inline:
        for element in [*root.iter_elements(tags.inline)]:
            # Adjacent links or spans are separate words, spaced by CSS.
            if element.tag in ("a", "span") and _is_followed_by_same_tag(element):
                element.insert_after(Text(" "))
            element.unwrap()
        root.normalize()
    if tags.headings and (heading := next(root.iter_elements(tags.headings), None)) is not None:
        title = _extract_heading(heading, title)
    return title, "\n".join(root.stripped_strings).strip(), links


class _TagGroups(NamedTuple):
    non_text: tuple[str, ...]
    links: tuple[str, ...]
    inline: tuple[str, ...]
    headings: tuple[str, ...]


@functools.lru_cache(256)
def _group_tags(tags: frozenset[str]) -> _TagGroups:
    roles = NON_TEXT_TAGS, ("a", "area"), INLINE_TAGS, ("h1",)
    return _TagGroups(
        *(tuple(tag for tag in tags if tag.rpartition(":")[2] in role) for role in roles)
    )


def _is_followed_by_same_tag(element: Element) -> bool:
    return isinstance(sibling := element.next_sibling, Element) and sibling.tag == element.tag


def _extract_heading(heading: Element, title: str) -> str:
    """Return `title`, or else the text of `heading`.

    If `heading` is the title, clear it: in other formats the body does not repeat the headline.
    """
    nodes = takewhile(
        lambda node: getattr(node, "tag", "") not in _HEADING_TERMINATORS, heading.descendants
    )
    texts = [node for node in nodes if isinstance(node, Text)]
    heading_text = collapse_whitespace(" ".join(text.data for text in texts))
    if title in ("", heading_text):
        for text in texts:
            text.data = ""
    return title or heading_text
