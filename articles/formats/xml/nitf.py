"""Read NITF, and NewsML content that is NITF, XHTML or escaped HTML."""

from typing import Any

from turbohtml import Element

from ...dates import parse_date, to_iso_date
from ...markup.fragments import read_markup
from ...markup.trees import get_attribute, get_children, get_text, iter_descendants, read_tree
from ...stories import is_embargo_active, is_public
from ..ninjs import get_no_text_reason
from ..subjects import extract_true_labels

Content = tuple[str, str, tuple[str, ...]]
"""A title, a body and its links."""


def extract_nitf_fields(nitf: Element, scheme: str | None) -> dict[str, Any]:
    head = get_children(get_children(nitf).get("head"))
    docdata = get_children(head.get("docdata"))
    referenced_id = get_attribute(head.get("docdata"), "management-doc-idref")
    referenced_status = get_attribute(head.get("docdata"), "management-idref-status")
    if referenced_id and not is_public(referenced_status):
        return {"id": referenced_id, "status": referenced_status}  # A notice about another story.
    status = get_attribute(head.get("docdata"), "management-status")
    issue_date = get_attribute(docdata.get("date.issue"), "norm")
    subjects = iter_descendants(nitf, "tobject.subject") if scheme else ()
    codes = [{"qcode": f"subj:{subject.attr('tobject.subject.refnum')}"} for subject in subjects]
    title, body, links = _extract_nitf_content(nitf, "")
    return {
        "id": get_attribute(docdata.get("doc-id"), "id-string") or nitf.attr("uno"),
        "title": title,
        "body": body,
        "links": links,
        "labels": extract_true_labels(codes, scheme) if scheme else (),
        "language": nitf.attr("xml:lang") or nitf.attr("baselang"),
        "date": issue_date or get_attribute(head.get("pubdata"), "date.publication"),
        "version": get_attribute(docdata.get("du-key"), "version"),
        "status": status,
        "embargoed": _derive_embargo(
            status, get_attribute(docdata.get("date.release"), "norm"), issue_date
        ),
        "no_text": get_no_text_reason("text", title, body),
        "url": get_attribute(head.get("pubdata"), "ex-ref"),
    }


def extract_content(container: Element, title: str) -> Content:
    """Return the title, body and links in `container`. A non-empty `title` takes precedence."""
    if not (documents := get_children(container)):
        return read_markup(container.text.strip(), title)
    if "nitf" in documents:
        return _extract_nitf_content(documents["nitf"], title)
    document_title = get_text(next(iter_descendants(container, "title"), None))
    title, text, links = read_tree(container, title)
    return title or document_title, text, links


def _extract_nitf_content(nitf: Element, title: str) -> Content:
    parts = get_children(nitf)
    body = parts.get("body")
    sections = get_children(body)
    body_head = get_children(sections.get("body.head"))
    title = title or get_text(get_children(body_head.get("hedline")).get("hl1"))
    title = title or get_text(get_children(parts.get("head")).get("title"))
    if body is None:
        return title, "", ()
    abstract = get_text(body_head.get("abstract"))
    for name in sections.keys() & {"body.head", "body.end"}:
        sections[name].clear()
    title, text, links = read_tree(body, title)
    return title, text or abstract, links


def _derive_embargo(status: str, release_date: str, issue_date: str) -> str | bool | None:
    """Return `embargoed`. Agencies set `date.release` on every story, so it is not sufficient."""
    try:
        parse_date(release_date)
    except ValueError:  # Absent, or a template's placeholder.
        return status.lower() == "embargoed" or None
    is_future_release = to_iso_date(release_date) != to_iso_date(issue_date) and is_embargo_active(
        release_date
    )
    return release_date if is_future_release or not is_public(status) else None
