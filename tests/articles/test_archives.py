"""The choice of columns, and the rules that need a whole archive: ids, labels and relabelling."""

import json

import pytest

from newsdesk.articles.archives.reader import read_archive
from newsdesk.articles.settings import ParserSettings
from tests.articles.test_tables import build_csv, build_parquet, build_workbook

STORIES = [
    ("Rovers win the cup", "A header in extra time settled the final, to the joy of the fans."),
    ("Golfer breaks course record", "She needed only 61 strokes; nobody had managed that before."),
    ("Bank cuts its rate", "Borrowing becomes cheaper from Monday, although prices still climb."),
    (
        "Airline orders forty jets",
        "The purchase doubles a fleet that serves regional routes today.",
    ),
]
LABELS = ["sport", "sport", "business", "business"]
ROWS = [[*story, label] for story, label in zip(STORIES, LABELS, strict=True)]
NUMBERED_ROWS = [[str(number), *row] for number, row in enumerate(ROWS, 1)]


class Archive:
    """The latest article of each id in the given files, with the errors and the notes."""

    def __init__(self, paths, multi_label=None, is_class=lambda _: False, **settings):
        self.errors, notes = [], []
        articles = read_archive(
            paths, ParserSettings(**settings), self.errors.append, notes, multi_label, is_class
        )
        self.articles = {article.id: article for article in articles}
        self.rows = [[a.title, a.body, *a.labels] for a in self.articles.values()]
        self.labels = [article.labels for article in self.articles.values()]
        self.notes = " ".join(notes)


@pytest.fixture
def load(tmp_path):
    def write_and_load(*contents, suffix=".csv", **options):
        paths = [tmp_path / f"{index}{suffix}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Archive(paths, **options)

    return write_and_load


def build_labelled_csv(labels):
    return build_csv([[f"Story {n}", label] for n, label in enumerate(labels)], ["text", "label"])


NAMES = ["news_headline", "news_article", "news_category"]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        (build_csv(ROWS, NAMES), ".csv"),
        (
            "Export of May;;\n\n" + build_csv(ROWS, ["kop", "tekst", "rubriek"], delimiter=";"),
            ".csv",
        ),
        (build_csv([[n, *row] for n, row in enumerate(ROWS)], ["", "0", "1", "2"]), ".csv"),
        (build_csv([[c, a, b] for a, b, c in ROWS], ()), ".csv"),
        (build_csv(ROWS, (), delimiter=";", quotechar="'"), ".csv"),
        (build_workbook(May=[NAMES, *ROWS]), ".xlsx"),
        (build_parquet(RECORDS), ".parquet"),
        (json.dumps(RECORDS), ".json"),
        ("\n".join(map(json.dumps, RECORDS)), ".jsonl"),
    ],
    ids="names title-row frame headerless single-quotes xlsx parquet json jsonl".split(),  # noqa: SIM905
)
def test_columns_with_unknown_names_are_chosen_by_content(content, suffix, load):
    archive = load(content, suffix=suffix)
    assert (archive.rows, archive.errors) == (ROWS, [])


def test_notes_name_the_chosen_columns(load):
    notes = load(build_csv([row[1:] for row in ROWS], ["news", "category"])).notes
    assert "no title, body from 'news' (by its content), label from 'category'." in notes


@pytest.mark.parametrize("header", [(), ["a", "b", "c"], ["title", "body", "label"]])
def test_field_option_accepts_column_numbers(header, load):
    archive = load(build_csv(ROWS, header), field=("title=2", "body=1", "label=3"))
    assert archive.rows == [[body, title, label] for title, body, label in ROWS]


@pytest.mark.parametrize("short_name", ["description", "content"])
def test_full_text_replaces_a_teaser_where_the_row_has_one(short_name, load):
    rows = [[title, title + " ...", body * 3, label] for title, body, label in ROWS]
    rows[0][2] = ""
    archive = load(build_csv(rows, ["title", short_name, "full_content", "label"]))
    assert [row[1] for row in archive.rows] == [rows[0][1], *(row[2] for row in rows[1:])]


def test_longer_comments_do_not_replace_the_body(load):
    rows = [[*row, row[1] * 5] for row in ROWS]
    assert load(build_csv(rows, ["title", "body", "label", "reader_feedback"])).rows == ROWS


def test_story_column_of_identifiers_is_not_the_body(load):
    rows = [[title, "dPhGU51DcrolUIMx", label] for title, _, label in ROWS]
    assert {row[1] for row in load(build_csv(rows, ["TITLE", "STORY", "CATEGORY"])).rows} == {""}


def test_several_possible_label_columns_are_listed_and_none_is_chosen(load):
    rows = [[*row, "a", "Ann"] for row in ROWS]
    archive = load(build_csv(rows, ["title", "body", "topic_1", "topic_2", "author"]))
    assert archive.labels == [()] * 4
    assert "choose among 'topic_1', 'topic_2' with --field label=COLUMN" in archive.notes


def test_label_is_not_inferred_after_a_file_with_named_labels(load):
    archive = load(
        build_csv(ROWS[:2], ["title", "body", "label"]),
        build_csv(ROWS[2:], ["title", "body", "type"]),
    )
    assert archive.labels[2:] == [(), ()]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a", "NA", "#N/A", "NULL", "b"], ["a", "", "", "", "b"]),
        (["-1", "0", "1", "2"], ["", "0", "1", "2"]),
        (["-1", "0", "1"], ["-1", "0", "1"]),
        (["EU", "NA", "APAC"], ["EU", "NA", "APAC"]),
        (["a#b", "a", "b", "C#"], ["a+b", "a", "b", "C#"]),
        (["a; b", "b; a"], ["a+b", "b+a"]),
        (["sport|golf", "sport|rugby", "sport"], ["sport|golf", "sport|rugby", "sport"]),
        (["Lyon, France", "Nice, France"], ["Lyon, France", "Nice, France"]),
        (['{"choices": ["a", "b"]}', '[{"taxonomy": [["a", "b"]]}]'], ["a+b", "a/b"]),
    ],
)
def test_placeholders_and_separators_depend_on_the_other_labels(labels, expected, load):
    assert list(map("+".join, load(build_labelled_csv(labels)).labels)) == expected


def test_declared_class_is_not_a_placeholder(load):
    archive = load(build_labelled_csv(["None", "NULL", "a"]), is_class="None".__eq__)
    assert archive.labels == [("None",), (), ("a",)]


def test_unrelated_stories_with_one_id_are_all_kept(load):
    archive = load(*(build_csv([["1", *row]]) for row in ROWS))
    assert (list(archive.articles), archive.rows) == (["1", "1~2", "1~3", "1~4"], ROWS)


def test_revision_in_a_later_file_supersedes_the_story(load):
    revision = ["Rovers lift the trophy", STORIES[0][1] + " A parade follows.", "football"]
    assert load(build_csv(NUMBERED_ROWS[:1]), build_csv([["1", *revision]])).rows == [revision]


@pytest.mark.parametrize(
    ("order", "multi_label", "expected"),
    [
        ([0, 1, 2], None, ("sport", "local")),
        ([0, 1, 2], False, ("local",)),
        ([0, 2, 1], None, ("local",)),
        ([0, 2, 1], True, ("sport", "local")),
    ],
)
def test_rows_that_repeat_a_story_add_their_labels(order, multi_label, expected, load):
    rows = [NUMBERED_ROWS[0], ["1", *STORIES[0], "local"], NUMBERED_ROWS[2]]
    archive = load(build_csv([rows[index] for index in order]), multi_label=multi_label)
    assert archive.articles["1"].labels == expected


@pytest.mark.parametrize(
    "sheet",
    [
        "ID;Section\n2;golf\n3;\n",
        'id,label,given_label,suggested_label,title\n2,golf,sport,business,"Golfer, cut short"\n',
        build_workbook(Fixes=[["id", "label"], [2, "golf"]]),
        '{"id": 2, "labels": ["golf"]}\n',
    ],
    ids=["csv", "suspects", "xlsx", "jsonl"],
)
def test_sheet_of_ids_and_labels_relabels_articles_and_keeps_their_text(sheet, load):
    archive = load(build_csv(NUMBERED_ROWS), sheet, suffix="")
    assert (archive.rows, archive.errors) == ([ROWS[0], [*STORIES[1], "golf"], *ROWS[2:]], [])
    assert "changed the labels of 1 records" in archive.notes


def test_sheet_applies_to_an_archive_with_mapped_columns(load):
    table = build_csv(NUMBERED_ROWS, ["nr", "a", "b", "c"])
    archive = load(table, "id,label\n2,golf\n", field=("id=nr", "title=a", "body=b", "label=c"))
    assert (archive.rows[1], archive.errors) == ([*STORIES[1], "golf"], [])


def test_sheet_before_the_texts_labels_only_the_unlabelled(load):
    table = build_csv([["1", *STORIES[0], ""], NUMBERED_ROWS[1]])
    assert load("id,label\n1,cup\n2,golf\n", table).labels == [("cup",), ("sport",)]


def test_unknown_id_in_a_sheet_is_reported(load):
    [error] = load(build_csv(NUMBERED_ROWS), "id,label\n2,golf\n9,golf\n").errors
    assert "1 of its ids, such as '9'" in str(error)


@pytest.mark.parametrize(
    ("directories", "labels"),
    [
        (["train/a", "test/b"], ["b", "a"]),
        (["news-train/a"], ["a"]),
        (["cricket/test", "cricket/county"], ["cricket/county", "cricket/test"]),
    ],
)
def test_split_directories_are_not_label_levels(directories, labels, tmp_path):
    for directory in directories:
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "1.txt").write_text("Some text")
    assert Archive([tmp_path]).labels == [(label,) for label in labels]


def build_task(number, *annotations):
    data = {"news": STORIES[number][1], "category": "wire"}
    return {"id": number, "data": data, "annotations": list(annotations)}


def build_annotation(choices, **flags):
    return {"result": [{"from_name": "answer", "value": {"choices": choices}}], **flags}


def test_label_studio_labels_are_those_of_the_last_valid_annotation(load):
    tasks = [
        build_task(0, build_annotation(["a"]), build_annotation(["b", "c"])),
        build_task(1, build_annotation(["a"]), build_annotation(["b"], was_cancelled=True)),
        build_task(2),
    ]
    assert load(json.dumps(tasks), suffix=".json").rows == [
        ["", STORIES[0][1], "b", "c"],
        ["", STORIES[1][1], "a"],
        ["", STORIES[2][1]],
    ]


def test_ghost_tags_are_joined_to_posts_in_a_large_export(load):
    posts = [{"id": f"p{n}", "title": "T", "html": "<p>" + "word " * 1000} for n in range(300)]
    tags = [{"id": n, "name": name} for n, name in enumerate(["sport", "#internal", "golf"])]
    links = [{"post_id": "p0", "tag_id": n, "sort_order": -n} for n in range(3)]
    export = json.dumps({"db": [{"data": {"posts": posts, "tags": tags, "posts_tags": links}}]})
    assert load(export, suffix=".json").labels == [("golf", "sport"), *[()] * 299]
    assert load(export, suffix=".json", field=("label=primary_tag",)).labels[0] == ("golf",)


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        ([f"__label__{label},{title}" for title, _, label in ROWS], LABELS),
        ([f"__label__law,_crime {title}" for title, _ in STORIES], ["law,_crime"] * 4),
    ],
)
def test_fasttext_label_ends_at_a_comma_only_if_text_follows_it(lines, labels, load):
    archive = load("\n".join(lines), suffix=".txt")
    assert archive.rows == [
        ["", title, label] for (title, _), label in zip(STORIES, labels, strict=True)
    ]
