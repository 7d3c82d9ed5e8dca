import pytest
from selectolax.lexbor import LexborHTMLParser

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.evaluation.report import build_heat_map, render_report
from newsdesk.models.evaluation.summary import evaluate
from newsdesk.models.prediction import PredictionSettings

MARKUP = '"><img src=x onerror=alert(1)>'


def make_corpus(labels, copies):
    resolve_label = str.maketrans("0123456789", "abcdefghij")
    return [
        Article(f"{n}.{copy}", body=f"word{n} ".translate(resolve_label) * copy, labels=(label,))
        for n, label in enumerate(labels)
        for copy in copies
    ]


def test_report_is_self_contained_and_escapes_user_text():
    model = train(make_corpus([MARKUP, "arts"], range(1, 9)))
    mistake = Article(id=MARKUP, title=MARKUP, body="worda", labels=("arts",))
    evaluation = evaluate(model, [mistake], PredictionSettings(explain=True), against=model)
    page = LexborHTMLParser(render_report(evaluation, model))
    assert not page.css("img, script, link, [src], [href], [onerror]")
    assert page.css_first("#mistakes").text().count(MARKUP) == 3
    assert "worda" in page.css_first("#mistakes").text()
    assert page.css_first("#heat-map td.wrong").text() == "1"
    assert "no clear difference" in page.css_first("#comparison").text()
    assert len(page.css("#classes .bar")) == 6
    assert len(page.css("#reliability circle")) == 1


@pytest.mark.parametrize(
    ("pattern", "level", "row_count"), [("top{tens}/leaf{n}", 1, 10), ("leaf{n}", None, 37)]
)
def test_heat_map_merges_many_classes_and_counts_every_article(pattern, level, row_count):
    labels = [pattern.format(n=n, tens=n // 10) for n in range(100)]
    model = train(make_corpus(labels, range(1, 4)))
    articles = make_corpus(labels[::-1], [4]) + make_corpus(labels, [5])
    articles.append(Article(body="zzzz", labels=(labels[0],)))
    heat_map = build_heat_map(evaluate(model, articles), model)
    assert (heat_map.level, len(heat_map.rows), heat_map.columns[-1]) == (level, row_count, None)
    assert (
        sum(heat_map.cells[row, column] for row in heat_map.rows for column in heat_map.columns)
        == 201
    )


@pytest.mark.parametrize("state", [{"embargoed": "2999-01-01"}, {"status": "draft"}])
def test_report_omits_unpublished_text(state):
    model = train(make_corpus(["sport", "arts"], range(1, 9)))
    mistake = Article(id="a1", title="Secret", body="worda", labels=("arts",), **state)
    report = render_report(evaluate(model, [mistake], PredictionSettings(explain=True)), model)
    mistakes = LexborHTMLParser(report).css_first("#mistakes").text()
    assert f"[{state.get('status', 'embargoed')}] a1" in mistakes
    assert "Secret" not in report and "worda" not in report


def test_heat_map_counts_ancestor_predictions():
    model = train(make_corpus(["sport/golf", "sport/polo", "arts"], range(1, 9)))
    articles = [Article(body="worda wordb", labels=(label,)) for label in ("sport/golf", "arts")]
    heat_map = build_heat_map(
        evaluate(model, articles, PredictionSettings(min_confidence=0.8)), model
    )
    assert +heat_map.cells == {
        ("sport/golf", "(true ancestor)"): 1,
        ("arts", "(wrong ancestor)"): 1,
    }


def test_multi_label_heat_map_row_equals_the_class_size():
    corpus = make_corpus(["oil", "gas", "corn"], range(1, 9))
    corpus += [
        Article(f"b{n}", body="worda wordb " * n, labels=("oil", "gas")) for n in range(1, 9)
    ]
    model = train(corpus)
    evaluation = evaluate(model, [Article(body="worda wordb", labels=("corn",))])
    assert evaluation.mistakes[0].given in (("oil", "gas"), ("gas", "oil"))
    assert build_heat_map(evaluation, model).row_totals["corn"] == 1
