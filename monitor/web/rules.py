"""Editors' rules on the page: preview, store and apply them, and report how each performs."""

import time
from collections.abc import Callable, Collection, Sequence

import msgspec

from ...articles.records import Article, LabelRecord
from ...models.features.texts import Texts
from ...models.labels.card import ModelCard
from ...models.labels.verdict import LabelScheme
from ...serving.rules.actions import apply_rules_to_record
from ...serving.rules.matcher import ResolvedRule, RuleMatcher
from ...serving.rules.rule import MAX_RULES, Rule, RuleError, validate_rule
from ...serving.store import RULES_DOCUMENT, ModelStore
from .. import retag
from ..maintenance import ArticleFetcher
from ..policy.vocabulary import Vocabularies
from ..store import models, revisions
from ..store.database import Database
from ..store.review import deployments, rule_hits, stories
from ..store.sql import Sql
from .overview import Json

PREVIEW_STORY_COUNT = 2_000
_MAX_LISTED_CHANGES = 200


class RuleBook:
    """The rules in the model store's `rules.json`. The newest is first, and so has priority."""

    def __init__(self, database: Database, store: ModelStore, fetch: ArticleFetcher) -> None:
        self._database, self._store, self._fetch = database, store, fetch

    def read_rules(self) -> list[Rule]:
        return _decode_rules(self._store.read_document(RULES_DOCUMENT))

    def preview_rule(self, rule: Rule) -> Json:
        """Return the recent stories whose labels `rule` would change."""
        plan, rows, match_count = self._plan_changes(self._resolve_rule(rule))
        changes = [
            change for change in plan.changes if change.title or not rows[change.story].title
        ]
        changes.sort(key=lambda change: -rows[change.story].timestamp_ms)
        return {
            "searched": len(rows) - plan.outcomes[retag.WITHOUT_TEXT],
            "matched": match_count,
            "changed": len(changes),
            "changes": [
                {
                    "id": change.story,
                    "row": rows[change.story].seq,
                    "title": rows[change.story].title,
                    "before": change.previous_labels,
                    "after": change.labels,
                }
                for change in changes[:_MAX_LISTED_CHANGES]
            ],
        }

    def add_rule(self, rule: Rule, seqs: Collection[int]) -> int:
        """Store `rule` and apply it to the previewed rows `seqs`. Return how many changed."""
        rule = self._resolve_rule(rule)
        plan = self._plan_changes(rule, seqs)[0] if seqs else retag.RetagPlan()
        self._modify_rules(lambda rules: [rule, *(old for old in rules if old.id != rule.id)])
        return retag.apply_retag(self._database, plan)

    def remove_rule(self, rule_id: str) -> None:
        self._modify_rules(lambda rules: [rule for rule in rules if rule.id != rule_id])

    def _modify_rules(self, transform: Callable[[list[Rule]], list[Rule]]) -> None:
        def transform_document(content: bytes | None) -> bytes:
            if len(rules := transform(_decode_rules(content))) > MAX_RULES:
                raise RuleError(f"the store already has {MAX_RULES:,} rules")
            return msgspec.json.encode(rules)

        self._store.modify_document(RULES_DOCUMENT, transform_document)

    def _resolve_rule(self, rule: Rule) -> Rule:
        """Return `rule` with its label as the models spell it. Raise RuleError if it is invalid."""
        validate_rule(rule)
        if rule.expiry_timestamp <= time.time():
            raise RuleError(f"until must not be in the past, got {rule.until}")
        with self._database.read_transaction() as sql:
            if (facet := models.get_facet_key(sql, rule.facet)) not in models.list_facets(sql):
                raise RuleError(f"unknown facet {rule.facet[:80]!r}")
            vocabulary, text = Vocabularies(sql)[facet], rule.label.replace("›", "/")
            if not (label := vocabulary.find_label(text)):
                nearest = ", ".join(vocabulary.suggest_labels(text)) or "none"
                raise RuleError(f"unknown label {rule.label[:80]!r}; the nearest are: {nearest}")
        return msgspec.structs.replace(rule, when=rule.when.strip(), label=label)

    def _plan_changes(
        self, rule: Rule, seqs: Collection[int] | None = None
    ) -> tuple[retag.RetagPlan, dict[str, revisions.LabelRow], int]:
        """Return the plan for `seqs` or the recent stories, their rows, and the match count."""
        stored_rules = self.read_rules()
        with self._database.read_transaction() as sql:
            facet = models.get_facet_key(sql, rule.facet)
            rules = [rule, *_select_facet_rules(sql, stored_rules, facet)]
            rows = (
                stories.list_recent(sql, PREVIEW_STORY_COUNT)
                if seqs is None
                else stories.list_visible_rows(sql, seqs)
            )
            schemes = models.SchemeCache(sql)
            model_ids = {row.select_facet(facet).model for row in rows}
            cards = {
                model: schemes.get_card(model)
                or ModelCard(model, schemes.get_scheme(model, False, facet))
                for model in model_ids
            }
        rows_by_story = {row.story: row for row in rows}
        matcher = RuleMatcher([ResolvedRule(item, 0, item.label) for item in rules])
        matched_stories: list[str] = []

        def classify(articles: list[Article]) -> list[LabelRecord]:
            """Return the stored records, with the rules applied where `rule` matches."""
            records = [rows_by_story[article.id].to_label_record() for article in articles]
            for index, matches in matcher.match(Texts(articles))[0].items():
                facets = revisions.split_facets(records[index])
                if matches[0].id == rule.id and facet in facets:
                    matched_stories.append(articles[index].id)
                    card = cards[facets[facet]["model"]]
                    facets[facet] = apply_rules_to_record(facets[facet], matches, card)
                    records[index] = revisions.join_facets(records[index], facets)
            return records

        plan = retag.plan_retag(self._database, classify, self._fetch, stories=rows_by_story)
        for story, (seq, _) in list(plan.new_facets.items()):
            if seq != rows_by_story[story].seq:  # It was revised or withdrawn meanwhile.
                del plan.new_facets[story]
        return plan, rows_by_story, len(matched_stories)


def describe_rules(sql: Sql, stored_rules: Sequence[Rule], facet: str) -> list[Json]:
    """Return the stored rules of `facet`, then the others that records name, with their counts."""
    entries = {
        rule.id: msgspec.structs.asdict(rule)
        | {"id": rule.id, "stored": True, "expired": rule.expiry_timestamp <= time.time()}
        | {"hits": 0, "reviewed": 0, "overruled": 0}
        for rule in _select_facet_rules(sql, stored_rules, facet)
    }
    model = next(iter(deployments.get_deployment(sql, "live", facet).serving), "")
    scheme = models.SchemeCache(sql).get_scheme(model, False, facet)
    for rule, hit_count, decisions in rule_hits.list_usages(sql, facet):
        is_required = rule["action"] == "always"
        outcomes = [_contains_label(labels, rule["label"], scheme) for labels in decisions]
        entries.setdefault(rule["id"], dict(rule)).update(
            hits=hit_count, reviewed=len(outcomes), overruled=outcomes.count(not is_required)
        )
    return list(entries.values())


def _contains_label(labels: list[str], label: str, scheme: LabelScheme) -> bool:
    """Return whether `labels` has `label` or one of its descendants."""
    lineages = map(scheme.hierarchy.get_lineage, scheme.normalise_labels(labels))
    targets = {label, *scheme.normalise_labels([label])}
    return any(not targets.isdisjoint(lineage) for lineage in lineages)


def _select_facet_rules(sql: Sql, rules: Sequence[Rule], facet: str) -> list[Rule]:
    keys = {name: models.get_facet_key(sql, name) for name in {rule.facet for rule in rules}}
    return [rule for rule in rules if keys[rule.facet] == facet]


def _decode_rules(content: bytes | None) -> list[Rule]:
    try:
        return msgspec.json.decode(content or b"[]", type=list[Rule])
    except msgspec.MsgspecError as error:
        raise RuleError(f"the model store's {RULES_DOCUMENT} is invalid: {error}") from None
