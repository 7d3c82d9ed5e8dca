"""Extract the story and metadata from a complete HTML page, removing boilerplate.

The story is the smallest container with most of the page's prose, excluding elements identified
as menus, teasers or comments. If there is no such container, the whole page is used.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, islice
from typing import Any, NamedTuple

import orjson
import turbohtml
from turbohtml import Document, Element, NodeFilter, NodeIterator

from ..limits import MAX_PAGE_CHARACTERS, MAX_RECORD_ELEMENTS, check_html, make_count_error
from .fragments import close_comments, read_fragment, read_markup
from .trees import INLINE_TAGS, NON_TEXT_TAGS, collapse_whitespace, read_tree

# Dialogs, navigation and notices. However much prose they have, they are not the story.
_NON_STORY = (
    r"^(?:nav|footer|dialog) |dialog|(?:navigation|contentinfo)$|consent|gdpr|onetrust|didomi|"
    r"cookie-?_?(?:ba|bo|law|modal|notice|policy|popup|setting|wall)|browser|browsehappy|outdated"
)
_BOILERPLATE = re.compile(
    rf"{_NON_STORY}|"
    r"(?<![a-z])(?:noscript|nav|navbar|navigation|menu|breadcrumbs?|sidebar|aside|footer|masthead|banner|"
    r"contentinfo|complementary|comments?|share|sharing|social|related|recommended|newsletter|"
    r"subscribe|cookies?|consent|promo|ads?|advert|advertisement|modal|popup|hidden|caption|"
    r"figcaption|image|photo|byline|author|bio|tags|excerpt|teaser)(?![a-z])"
)
_match_boilerplate = functools.lru_cache(maxsize=4096)(_BOILERPLATE.search)
_NON_LAYOUT = re.compile(
    rf"{_NON_STORY}|(?<![\w-])comments?(?:-?(?:area|list|body|content|section))?(?![\w-])"
)
_match_non_layout = functools.lru_cache(maxsize=4096)(_NON_LAYOUT.search)
_TERM_CLASS = re.compile(r"(?<!\S)(?:tag|category)-\S*")
"""WordPress lists a post's tags among its classes, as in `tag-social-media`."""
_BROWSER_NOTICE = re.compile(
    r"(?i)(?:outdated|unsupported|(?:upgrade|update) your|supported) (?:web )?browser|"
    r"browser (?:is|you are using is) (?:no|out|un)|(?:enable|turn on) javascript"
)
_CONTAINERS = frozenset({"div", "section", "article", "main", "aside"})
_BOILERPLATE_CANDIDATES = (
    "[class],[id],[role],[hidden],aside,dialog,nav,noscript,header,footer,figcaption"
)
_NON_TEXT_SELECTOR = (
    "script,style,template,svg,iframe,select,button,"
    "nav:not(:has(h1,main)),footer:not(:has(h1,main))"  # An unclosed one may enclose the story.
)
_RAW_TEXT = re.compile(r"</?no(?:frames|embed)>|<title>[^<]*+", re.IGNORECASE)
"""An HTML parser treats the markup after these tags as text."""
_MIN_PROSE_CHARACTERS = 40
_MIN_STORY_FRACTION = 0.85
_MAX_LINK_DENSITY = 0.7
_MIN_STORY_CHARACTERS = 200
_MAX_NOTICE_CHARACTERS = 400
_MAX_BLOCKS = 5000
"""Passages and blocks beyond this count are ignored, since each needs a traversal to the root."""
_SITE_NAME_SEPARATOR = re.compile(r" [|–—·-] ")
_DATE_META_NAMES = (
    "article:published_time",
    "datepublished",
    "date",
    "dc.date",
    "dcterms.date",
    "pubdate",
)


class Page(NamedTuple):
    title: str
    body: str
    links: tuple[str, ...]
    language: str
    date: str
    url: str


def read_page(html: str, title: str = "") -> Page:
    """Parse the page `html`. A non-empty `title` overrides the page's title."""
    if len(html) > MAX_PAGE_CHARACTERS:
        raise make_count_error("characters of a whole page", MAX_PAGE_CHARACTERS)
    check_html(html)
    is_html5 = html[:15].lower() == "<!doctype html>"
    page = turbohtml.parse(html if is_html5 else close_comments(html), positions=False)
    meta, json_ld, heading, page_title = _extract_metadata(page)
    title = title or _select_title(meta, page_title, heading) or _get_string(json_ld, "headline")
    description = meta.get("og:description") or meta.get("description")
    body = page.find("body")
    story, has_prose = (None, False) if body is None else _extract_story(body, heading)
    # There is no body in a frameset, or after an unclosed <title>.
    title, text, links = _read_unfiltered(html, title) if story is None else read_tree(story, title)
    # A page rendered by JavaScript may contain its story only in JSON-LD.
    json_ld_body = _get_string(json_ld, "articleBody")
    if len(json_ld_body) > 2 * len(text) * has_prose:
        title, text, links = read_markup(json_ld_body, title)
    elif story is not None and not text:
        text = description or _read_unfiltered(html, title)[1]
    elif description and not has_prose and _is_mostly_links(text, links):
        text, links = description, ()
    return Page(
        title,
        text,
        links,
        meta.get("lang") or meta.get("content-language") or _get_string(json_ld, "inLanguage"),
        next(filter(None, map(meta.get, _DATE_META_NAMES)), "")
        or _get_string(json_ld, "datePublished"),
        meta.get("canonical") or meta.get("og:url", ""),
    )


def _is_mostly_links(text: str, links: tuple[str, ...]) -> bool:
    """Return whether `text` is a menu, of which nearly every line is a link."""
    return len(links) > _MAX_LINK_DENSITY * (text.count("\n") + 1)


def _read_unfiltered(html: str, title: str) -> tuple[str, str, tuple[str, ...]]:
    return read_fragment(_RAW_TEXT.sub(" ", html), title)


def _extract_metadata(page: Document) -> tuple[dict[str, str], dict[str, Any], Element | None, str]:
    """Return the first value of each meta name, the JSON-LD story, the first <h1> and the title."""
    meta: dict[str, str] = {}
    json_ld: dict[str, Any] = {}
    first_by_tag: dict[str, Element] = {}
    for element in page.iter_elements(("html", "meta", "link", "script", "title", "h1", "time")):
        tag, get_attribute = element.tag, element.attr
        if tag == "meta":
            name = (
                get_attribute("property")
                or get_attribute("itemprop")
                or get_attribute("name")
                or get_attribute("http-equiv")
                or ""
            )
            meta.setdefault(name.lower(), (get_attribute("content") or "").strip())
        elif tag == "link":
            meta.setdefault(get_attribute("rel") or "", (get_attribute("href") or "").strip())
        elif tag == "script":
            if not json_ld and get_attribute("type") == "application/ld+json":
                json_ld = _parse_json_ld(element.text)
        elif tag == "time":
            meta.setdefault(
                (get_attribute("itemprop") or "").lower(), get_attribute("datetime") or ""
            )
        elif tag == "html":
            meta["lang"] = (get_attribute("lang") or get_attribute("xml:lang") or "").strip()
        elif tag not in first_by_tag and element.closest("svg,dialog,[role=dialog]") is None:
            first_by_tag[tag] = element
    return (
        meta,
        json_ld,
        first_by_tag.get("h1"),
        first_by_tag["title"].text if "title" in first_by_tag else "",
    )


def _parse_json_ld(script: str) -> dict[str, Any]:
    if '"headline"' in script or '"articleBody"' in script:
        with suppress(orjson.JSONDecodeError):  # Templates leave line breaks in its strings.
            data = orjson.loads(script[:MAX_RECORD_ELEMENTS].replace("\n", " "))
            data = data.get("@graph", data) if isinstance(data, dict) else data
            for item in data if isinstance(data, list) else [data]:
                if isinstance(item, dict) and ("headline" in item or "articleBody" in item):
                    return item
    return {}


def _get_string(json_ld: dict[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := json_ld.get(key), str) else ""


def _select_title(meta: dict[str, str], page_title: str, heading: Element | None) -> str:
    """Return the page's title without a site name suffix, as in "Headline | The Daily Example"."""
    title = collapse_whitespace(meta.get("og:title") or page_title)
    if separators := list(_SITE_NAME_SEPARATOR.finditer(title, 0, 2000)):
        before, after = title[: separators[-1].start()], title[separators[-1].end() :]
        site = meta.get("og:site_name")
        if after == site or (
            heading is not None and before == collapse_whitespace(heading.text) != site
        ):
            return before
    return title


def _extract_story(body: Element, heading: Element | None) -> tuple[Element | None, bool]:
    """Return the story's container without its boilerplate, and whether it has prose."""
    body.remove(_NON_TEXT_SELECTOR)
    heading_ancestors = set() if heading is None else set(heading.ancestors)
    main = next(body.iter_elements("main"), None)
    wrappers = heading_ancestors | set(() if main is None else main.ancestors)
    paths = [*_find_passages(body)]
    ancestors = {element for _, path in paths for element in path} - wrappers
    boilerplate = {e: signature for e in ancestors if (signature := _get_boilerplate_signature(e))}
    passages = [
        (length, path, {boilerplate[element] for element in boilerplate.keys() & path})
        for length, path in paths
    ]
    layout_signatures = _find_layout_signatures(
        [(length, signatures) for length, _, signatures in passages]
    )
    prose_lengths: dict[Element, int] = {}
    for length, path, signatures in passages:
        for element in path if signatures <= layout_signatures else ():
            prose_lengths[element] = prose_lengths.get(element, 0) + length
    story = _select_story_container(prose_lengths, body, heading_ancestors)
    story = _include_continuations(
        story, [(length, path) for length, path, names in passages if names <= layout_signatures]
    )
    _remove_boilerplate(story, prose_lengths, layout_signatures)
    if story != body:
        _remove_link_lists(story, prose_lengths)
    return story if len(story) else None, bool(prose_lengths)


def _find_passages(body: Element) -> Iterator[tuple[int, list[Element]]]:
    """For each element directly containing prose, yield its length and its path up to <body>."""
    lengths: dict[Any, int] = {}
    paragraphs = list(islice(body.iter_elements("p"), _MAX_BLOCKS))
    paragraph_texts = [paragraph.text for paragraph in paragraphs]
    may_have_notice = _has_notice_keyword("".join(paragraph_texts))
    for paragraph, paragraph_text in zip(paragraphs, paragraph_texts, strict=True):
        if may_have_notice and _is_browser_notice(paragraph_text):
            paragraph.clear()
        elif (length := len(paragraph_text)) > _MIN_PROSE_CHARACTERS:
            is_boilerplate = (class_name := paragraph.attr("class")) and _match_boilerplate(
                class_name[:300].lower()
            )
            container = paragraph if is_boilerplate else paragraph.parent
            lengths[container] = lengths.get(container, 0) + length
    for container, stripped_text in [*islice(_iter_other_prose(body), _MAX_BLOCKS)]:
        # A page saved by a browser has the markup of its <noscript> elements as text.
        if container.closest("p") is not None or stripped_text.startswith("<"):
            continue
        if (
            _is_browser_notice(stripped_text)
            and container.find("p") is None
            and _is_browser_notice(container.text.strip())
        ):
            container.clear()
        else:
            lengths[container] = lengths.get(container, 0) + len(stripped_text)
    for container, length in lengths.items():
        if container.closest("a") is None:
            yield length, [container, *container.ancestors][:-2]


def _iter_other_prose(body: Element) -> Iterator[tuple[Any, str]]:
    """Yield each long text that is no child of a paragraph, after its parent."""
    is_long = [len(text) > _MIN_PROSE_CHARACTERS for text in body.strings]
    nodes: Iterator[Any] = compress(NodeIterator(body, NodeFilter.SHOW_TEXT), is_long)
    for node in nodes:
        if (parent := node.parent).tag != "p":
            text = node.data.strip()
            if len(collapse_whitespace(text)) > _MIN_PROSE_CHARACTERS:
                yield parent, text


def _has_notice_keyword(text: str) -> bool:
    return "rowser" in text or "cript" in text


def _is_browser_notice(text: str) -> bool:
    is_candidate = len(text) < _MAX_NOTICE_CHARACTERS and _has_notice_keyword(text)
    return is_candidate and _BROWSER_NOTICE.search(text) is not None


def _get_boilerplate_signature(element: Element) -> str:
    """Return the tag, class, id and role of `element` if it looks like boilerplate, or else ""."""
    tag = element.tag
    if tag in ("body", "main") or (tag == "header" and element.closest("article,main") is not None):
        return ""
    class_name, element_id, role = element.attr("class"), element.attr("id"), element.attr("role")
    if class_name and ("tag-" in class_name or "category-" in class_name):
        class_name = _TERM_CLASS.sub("", class_name)
    signature = f"{tag} {class_name or ''} {element_id or ''} {role or ''}"[:300].lower()
    is_boilerplate = (
        tag == "header" or element.attr("hidden") is not None or _match_boilerplate(signature)
    )
    return signature if is_boilerplate else ""


def _find_layout_signatures(passages: list[tuple[int, set[str]]]) -> set[str]:
    """Return the signatures, such as `with-sidebar`, that cover over half of the prose.

    These match `_BOILERPLATE` but identify layout containers, which must be kept.
    """
    length_by_signature: dict[str, int] = {}
    total_length = 0
    for length, signatures in passages:
        if not any(map(_match_non_layout, signatures)):
            for signature in signatures:
                length_by_signature[signature] = length_by_signature.get(signature, 0) + length
            total_length += length
    return {
        signature for signature, length in length_by_signature.items() if length > total_length / 2
    }


def _select_story_container(
    prose_lengths: dict[Element, int], body: Element, heading_ancestors: set[Any]
) -> Element:
    """Return the deepest container with at least `_MIN_STORY_FRACTION` of the prose.

    If an element is marked as the article, only the prose inside it is considered.
    """
    min_length = max(_MIN_STORY_CHARACTERS, prose_lengths.get(body, 0) / 5)
    candidates = [element for element, length in prose_lengths.items() if length > min_length]
    marked = [element for element in candidates if element.attr("itemprop") == "articleBody"]
    marked = marked or [
        element
        for element in candidates
        if element.tag == "article" and element in heading_ancestors
    ]
    scope = max(marked, key=prose_lengths.__getitem__, default=body)
    if not candidates:  # Too little prose to compare, so use the semantic tags only.
        semantic_elements = (
            element for element in prose_lengths if element.tag in ("article", "main")
        )
        return max(semantic_elements, key=prose_lengths.__getitem__, default=body)
    containers = [
        element
        for element in candidates
        if element.tag in _CONTAINERS
        and prose_lengths[element] >= _MIN_STORY_FRACTION * prose_lengths[scope]
        if element == scope or scope in element.ancestors
    ]
    return max(containers, key=lambda element: len(list(element.ancestors)), default=scope)


def _include_continuations(story: Element, passages: list[tuple[int, list[Element]]]) -> Element:
    """Widen `story` to the passages that an advertisement has split from it.

    These have the same class as its longest passage, and so have their parents.
    """

    def get_classes(path: list[Element]) -> list[str | None]:
        return [element.attr("class") for element in path[:2]]

    inner_passages = (passage for passage in passages if story in passage[1])
    _, main_path = max(inner_passages, key=lambda passage: passage[0], default=(0, []))
    if not (main_path and main_path[0].attr("class")):
        return story
    article = main_path[0].closest("article")
    for _, path in passages:
        is_peer = len(path) == len(main_path) and get_classes(path) == get_classes(main_path)
        # Another <article> is another story.
        if is_peer and story not in path and path[0].closest("article") == article:
            story = next(element for element in main_path if element in path)
    return story


def _remove_boilerplate(
    story: Element, prose_lengths: dict[Element, int], layout_signatures: set[str]
) -> None:
    for block in story.select(_BOILERPLATE_CANDIDATES)[:_MAX_BLOCKS]:
        if block in prose_lengths:
            if block.tag in NON_TEXT_TAGS and (
                block.tag == "aside" or prose_lengths[block] > _MIN_STORY_CHARACTERS
            ):
                block.tag = "div"  # It contains the story, so prevent its removal by tag.
        elif (
            signature := _get_boilerplate_signature(block)
        ) and signature not in layout_signatures:
            block.clear()


def _remove_link_lists(story: Element, prose_lengths: dict[Element, int]) -> None:
    """Remove blocks whose link density exceeds `_MAX_LINK_DENSITY`, such as "Read more" lists."""
    link_lengths: dict[Any, int] = {}
    for link in islice(story.iter_elements("a"), _MAX_BLOCKS):
        block = next(
            (
                ancestor
                for ancestor in link.ancestors
                if ancestor.parent in prose_lengths or ancestor in prose_lengths
            ),
            None,
        )
        if (
            isinstance(block, Element)
            and block not in prose_lengths
            and block.tag not in INLINE_TAGS
        ):
            link_lengths[block] = link_lengths.get(block, 0) + len(link.text.strip())
    for block, length in link_lengths.items():
        if length > _MAX_LINK_DENSITY * len("".join(block.stripped_strings)):
            block.clear()
