"""The stories that the page displays, as JSON. Each satisfies `revisions.IS_VISIBLE`."""

import re
from collections.abc import Iterable, Iterator

from ...articles.records import FacetRecord, get_confidence, get_labels
from ...articles.stories import MessagePosition
from ..policy.final_labels import FinalLabelResolver
from ..store import decisions, models, revisions
from ..store.review import search, stories
from ..store.revisions import CURRENT, STALE, LabelRow
from ..store.sql import Sql
from .overview import Json

_MAX_LATEST_STORIES = 12
_MAX_SEARCH_RESULTS = 20
_MAX_HISTORY_EVENTS = 200
_MID_SENTENCE = re.compile(r"[\w,]")


def list_latest(sql: Sql, traffic: str) -> list[Json]:
    return StoryPresenter(sql).summarize(stories.list_latest(sql, traffic, _MAX_LATEST_STORIES))


def search_stories(sql: Sql, text: str, traffic: str = "live") -> list[Json]:
    """Return the story whose id is `text`, and the latest with all its words in the headline."""
    rows = search.find_rows(sql, text, traffic, _MAX_SEARCH_RESULTS)
    if (row := revisions.get_visible(sql, text.strip())) and row not in rows:
        rows.insert(0, row)
    return StoryPresenter(sql).summarize(rows)


class StoryPresenter:
    """Describes stories under today's label names. Valid within the transaction `sql`."""

    def __init__(self, sql: Sql) -> None:
        self._sql, self._resolver = sql, FinalLabelResolver(sql)
        self._facet_names = models.list_facets(sql)

    def summarize(self, rows: Iterable[LabelRow]) -> list[Json]:
        """Return each row's headline, and each facet's prediction and decision."""
        return [
            {
                "id": row.story,
                "row": row.seq,
                "take": (position := MessagePosition.parse(row.revision)) and position._asdict(),
                "title": row.title,
                "at": row.timestamp_ms,
                "facets": [self._summarize_facet(row, *item) for item in self._list_facets(row)],
            }
            for row in rows
        ]

    def describe(self, row: LabelRow, body: str | None) -> Json:
        """Return the summary of `row`, with all else that the review pane displays."""
        (story,) = self.summarize([row])
        for summary, (facet, record) in zip(story["facets"], self._list_facets(row), strict=True):
            summary |= self._describe_facet(facet, record)
        url = row.to_label_record().get("url", "")
        return story | {
            "url": url if url.lower().startswith(("http://", "https://")) else None,
            "body": None if body is None else split_paragraphs(body),
            "history": self.list_history(row.story),
        }

    def describe_decision(self, row: LabelRow, facet: str) -> Json | None:
        decision = decisions.get_latest(self._sql, row.story, facet)
        return decision and {
            "seq": decision.seq,
            "labels": self._resolver.resolve_labels(row, decision, facet),
            "editor": decision.editor,
            "audit": decisions.is_audited(self._sql, decision),
            "outdated": decision.judged_revision not in (None, row.revision),
        }

    def list_history(self, story: str) -> list[Json]:
        """Return the revisions, predictions and corrections of `story`, oldest first."""
        corrections = (
            {
                "kind": "decision",
                "at": correction.timestamp_ms,
                "facet": self._facet_names.get(correction.facet, correction.facet),
                "labels": correction.labels,
                "editor": correction.editor,
                "audit": bool(correction.audit),
                "held": bool(correction.held),
            }
            for list_corrections in (decisions.list_accepted, decisions.list_held)
            for correction in list_corrections(self._sql, story)
        )
        events = sorted([*self._iter_row_events(story), *corrections], key=lambda e: e["at"])
        return events[-_MAX_HISTORY_EVENTS:]

    def _iter_row_events(self, story: str) -> Iterator[Json]:
        """Omit earlier headlines, and the labels of withdrawn text, which may be names."""
        seen_revisions: set[str] = set()
        rows = revisions.list_story_rows(self._sql, story)
        withdrawn_seqs = stories.find_withdrawn(self._sql, [row.seq for row in rows])
        public_revisions = {
            row.revision
            for row in rows
            if row.seq not in withdrawn_seqs
            and (row.state == CURRENT or not (row.status or row.embargoed))
        }
        for row in rows:
            is_candidate, event = row.role == "candidate", {"at": row.timestamp_ms}
            if row.state == STALE and not is_candidate:
                continue
            if row.role == "tombstone":
                yield event | {"kind": "deletion"}
            elif not is_candidate and row.revision not in seen_revisions:
                seen_revisions.add(row.revision)
                status = row.status or (row.embargoed and "embargoed")
                yield event | {"kind": "revision", "number": len(seen_revisions), "status": status}
            is_public = row.revision in public_revisions
            for facet, record in self._list_facets(row) if row.model else ():
                rules = [rule["when"] for rule in record.get("rules", ())] if is_public else []
                yield event | {
                    "kind": "rule" if rules else "model",
                    "facet": self._facet_names[facet],
                    "model": record["model"],
                    "candidate": is_candidate,
                    "rules": rules,
                    "labels": get_labels(record) if is_public else None,
                }

    def _list_facets(self, row: LabelRow) -> list[tuple[str, FacetRecord]]:
        records = revisions.split_facets(row.to_label_record())
        return [(facet, records[facet]) for facet in self._facet_names if facet in records]

    def _summarize_facet(self, row: LabelRow, facet: str, record: FacetRecord) -> Json:
        return {
            "facet": self._facet_names[facet],
            "model": record["model"],
            "labels": self._resolver.rename_labels([*get_labels(record)], record["model"], facet),
            "multiple": "labels" in record,
            "confidence": get_confidence(record),
            "rules": record.get("rules", []),
            "decision": self.describe_decision(row, facet),
        }

    def _describe_facet(self, facet: str, record: FacetRecord) -> Json:
        def rename_keys[T](pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
            return {
                renamed: value
                for label, value in pairs
                for renamed in self._resolver.rename_labels([label], record["model"], facet)
            }

        alternatives = rename_keys((a["label"], a["confidence"]) for a in record["alternatives"])
        confidences = record.get(
            "confidences", [] if "labels" in record else [record["confidence"]]
        )
        entities = record.get("entities", ())
        return {
            "alternatives": list(alternatives),
            "confidences": alternatives
            | rename_keys(zip(get_labels(record), confidences, strict=False)),
            "mentions": rename_keys((e["label"], e["text"]) for e in entities if "text" in e),
            "reason": record.get("reason"),
            "evidence": [item["word"] for item in record.get("evidence", []) if "word" in item],
        }


def split_paragraphs(body: str) -> list[str]:
    """Split `body` at line breaks, except within a sentence or where the text was hard-wrapped."""
    lines = [line.rstrip() for line in body.splitlines()]
    lengths = sorted(len(line) for line in lines if line)
    width = lengths[len(lengths) * 9 // 10] if lengths else 0
    mid_sentence_count = sum(bool(_MID_SENTENCE.search(line[-1:])) for line in lines[:-1])
    is_wrapped = 40 <= width <= 132 and mid_sentence_count >= len(lengths) / 3
    paragraphs: list[list[str]] = []
    for previous_line, line in zip(["", *lines], lines, strict=False):
        if not line:
            continue
        is_full = len(previous_line) + 1 + len(line.split()[0]) > 0.8 * width
        is_indented = line[0].isspace() and not previous_line[:1].isspace()
        is_continuation = is_wrapped and is_full and not is_indented and line[0] not in ">*•"
        if previous_line and (
            is_continuation or (line[0].islower() and _MID_SENTENCE.search(previous_line[-1]))
        ):
            paragraphs[-1].append(line.strip())
        else:
            paragraphs.append([line.strip()])
    return [" ".join(paragraph) for paragraph in paragraphs]
