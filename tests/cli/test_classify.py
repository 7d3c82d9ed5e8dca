import csv
import gzip
import io
import json
import subprocess
import sys
import threading

import psutil
import pytest
from pyarrow import parquet

from newsdesk.articles import files
from newsdesk.articles.output.codecs import read_label
from newsdesk.models import load, train
from tests.clusters import wait_until


@pytest.fixture(scope="module")
def articles(sample):
    return list(files.read([sample]))


def start_classify(*arguments):
    command = [sys.executable, "-m", "newsdesk.cli", "classify", *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, **pipes)


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_records_are_printed_in_input_order(newsdesk, model_file, sample, articles, tmp_path):
    archive = tmp_path / "archive.gz"
    archive.write_bytes(gzip.compress(sample.read_bytes() * 5))
    result = newsdesk("classify", model_file, archive, "-", input=sample.read_text())
    assert parse_records(result) == load(model_file).classify(articles) * 6


def test_invalid_record_is_reported_and_skipped(newsdesk, model_file, sample):
    valid_line = sample.read_text().splitlines()[0]
    text = f'{valid_line}\n{{"body": \n{{"uri": "u", "type": "picture"}}\n'
    result = newsdesk("classify", model_file, input=text, status=1)
    first, picture = parse_records(result)
    assert first["label"]
    assert (picture["label"], picture["reason"]) == (
        None,
        "the picture item has no caption or body",
    )
    assert result.stderr.startswith("stdin:2: invalid JSON")


def test_missing_file_is_a_usage_error(newsdesk, model_file):
    assert "nowhere.csv" in newsdesk("classify", model_file, "nowhere.csv", status=2).stderr


def test_stdin_is_classified_line_by_line_and_a_closed_pipe_exits_zero(model_file, sample):
    lines = sample.read_bytes().splitlines(keepends=True)
    with start_classify(model_file) as process:
        for line in lines[:2]:
            process.stdin.write(line)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["id"] == json.loads(line)["id"]
        process.stdout.close()
        process.stdin.write(lines[2])
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_every_format_of_a_story_gets_the_same_label(newsdesk, model_file, articles, tmp_path):
    title, body = articles[0].title, articles[0].body
    for name, text in {
        "a.json": json.dumps({"headline": title, "text": body}),
        "b.json": json.dumps({"uri": "u", "headline": title, "body_html": f"<p>{body}</p>"}),
        "c.html": f"<title>{title}</title><nav>Sport Money</nav><h1>{title}</h1><p>{body}</p>",
        "d.xml": f"<nitf><head><title>{title}</title></head><body><p>{body}</p></body></nitf>",
        "e.rss": f"<rss><item><title>{title}</title><description>{body}</description></item></rss>",
        "f.tsv": f"Title\tBody\n{title}\t{body}\n",
    }.items():
        (tmp_path / name).write_text(text)
    predictions = [
        (record["label"], record["confidence"])
        for record in parse_records(newsdesk("classify", model_file, tmp_path))
    ]
    [expected] = load(model_file).classify(articles[:1])
    assert predictions == [(expected["label"], expected["confidence"])] * 6


def test_ninjs_output_is_one_item_a_line(newsdesk, model_file, articles):
    story = {"uri": "urn:a", "headline": articles[0].title, "body_text": articles[0].body}
    picture = {"uri": "urn:b", "type": "picture"}
    text = json.dumps([story, picture], indent=2)
    result = newsdesk("classify", model_file, "--output-format", "ninjs", input=text)
    first, second = parse_records(result)
    assert story.items() < first.items()
    assert first["subject"][0]["code"] == read_label(json.dumps(first).encode())["label"]
    assert second == picture


def test_csv_output_keeps_the_columns(newsdesk, model_file, articles):
    text = f'Desk,Headline\n=city,"{articles[0].title}"\n'
    result = newsdesk("classify", model_file, "--output-format", "csv", input=text)
    [row] = csv.DictReader(io.StringIO(result.stdout.removeprefix("\ufeff")))
    assert (row["Desk"], row["Headline"]) == ("'=city", articles[0].title)
    assert row["newsdesk_label"] in load(model_file).labels


def test_each_language_gets_its_own_model(newsdesk, model_file, articles, tmp_path):
    texts = {"desporto": "golo jogo equipa estádio", "economia": "juros banco bolsa inflação"}
    corpus = [
        {"body": f"{text} {n}", "label": label} for label, text in texts.items() for n in range(6)
    ]
    train(corpus).save(tmp_path / "pt.model")
    lines = [{"body": "o golo do jogo", "language": "pt-BR"}, {"body": articles[0].body}]
    result = newsdesk(
        "classify",
        f"pt={tmp_path / 'pt.model'},en={model_file}",
        input="\n".join(map(json.dumps, lines)),
    )
    portuguese, english = parse_records(result)
    assert (portuguese["label"], english["model"]) == ("desporto", load(model_file).id)


def test_parallel_output_and_error_line_numbers_match_serial(
    newsdesk, model_file, sample, tmp_path
):
    lines = sample.read_bytes().splitlines(keepends=True)
    padding = b" " * 2000
    generated_lines = [
        b'{"id": "%d", %b"title": "%b"}\n' % (n, padding, b"cup " * (n % 7 + 1))
        for n in range(9000)
    ]
    generated_lines[8000] = b'{"title": \n'
    generated_lines[10] = generated_lines[8999] = b'{"price": 1}\n'
    generated_lines[8500] = b'{"id": "8500", "title": "Cup"%b}\r\n' % (b" " * 5_000_000)
    (tmp_path / "a.jsonl").write_bytes(b"".join(generated_lines))
    (tmp_path / "b.csv").write_text("id,title\nrow,Cup final\n")
    (tmp_path / "c.jsonl").write_bytes(lines[0].strip())
    serial, parallel = (
        newsdesk("classify", model_file, tmp_path, "-j", n, status=1) for n in (1, 3)
    )
    assert (parallel.stdout, parallel.stderr) == (serial.stdout, serial.stderr)
    ids = [record["id"] for record in parse_records(parallel)]
    numbered = [str(n) for n in range(9000) if n not in (10, 8000, 8999)]
    assert ids == [*numbered, "row", json.loads(lines[0])["id"]]
    assert "a.jsonl:8001: invalid JSON" in parallel.stderr
    assert parallel.stderr.count("(price)") == parallel.stderr.count("1 more records") == 1


def test_child_processes_exit_when_the_parent_is_killed(model_file):
    with start_classify(model_file, "--jobs", 2) as process:
        threading.Thread(target=process.stdout.read, daemon=True).start()
        for _ in range(100):
            process.stdin.write(b'{"title": "Cup"%b}\n' % (b" " * 100_000))
        process.stdin.flush()
        children = wait_until(psutil.Process(process.pid).children)
        process.kill()
        assert process.stderr.read() == b""  # EOF arrives only after every child has exited.
        assert children


def test_parquet_format_is_inferred_from_the_suffix(
    newsdesk, model_file, sample, articles, tmp_path
):
    newsdesk("classify", model_file, sample, "--explain", "-o", out := tmp_path / "labels.parquet")
    rows = parquet.read_table(out).to_pylist()
    for row, record in zip(rows, load(model_file).classify(articles), strict=True):
        assert record.items() <= row.items()
        assert row["evidence"][0]["word"]


def test_output_that_is_an_input_or_has_an_unsupported_suffix_is_rejected(newsdesk, model_file):
    for out, cause in (model_file, "overwrite"), ("labels.xlsx", "unsupported --out suffix .xlsx"):
        assert cause in newsdesk("classify", model_file, "-o", out, input="", status=2).stderr


def test_truncated_input_does_not_replace_the_output(newsdesk, model_file, sample, tmp_path):
    (truncated := tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(sample.read_bytes())[:-999])
    (output := tmp_path / "out.jsonl").write_text("good")
    result = newsdesk("classify", model_file, truncated, "-o", output, status=1)
    assert "was not replaced" in result.stderr
    assert output.read_text() == "good"
