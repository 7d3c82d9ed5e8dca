"""Print micro-F1 and cost for many tags and for names. Run it twice: the first run compiles."""

import random
import string
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import orjson

from ..child_process import run_in_subprocess
from ..corpora import DATA_DIRECTORY, Corpus
from ..tables import format_number, format_table
from .trials import Result, run_newsdesk, run_omikuji

CASES = "nyt-tags", "wikinews", "list-size", "many-tags"
HEADER = "Case", "System", "Micro-F1", "Training CPU, s", "Memory, MB", "File, MB", "µs an article"
Row = tuple[str, str, Result]


def compare_on_corpus(corpus: Corpus, directory: Path, has_peer: bool) -> Iterator[Row]:
    train_file, test_file = corpus.train_file, corpus.test_file
    yield corpus.name, "newsdesk", run_in_subprocess(run_newsdesk, train_file, test_file, None)
    if has_peer:
        yield corpus.name, "Omikuji", run_in_subprocess(run_omikuji, train_file, test_file)
    if corpus.name == "wikinews":
        for part, articles in ("training", corpus.train), ("all", corpus.train + corpus.test):
            names = write_lines(directory / "names.txt", {x for a in articles for x in a.labels})
            for case, archive in ("with corpus", train_file), ("no corpus", None):
                result = run_in_subprocess(run_newsdesk, archive, test_file, names)
                yield f"wikinews, {part} tags as --names, {case}", "newsdesk", result


def compare_list_sizes(corpus: Corpus, directory: Path) -> Iterator[Row]:
    """The further names are random pairs of words, so that both lists give the same records."""
    rng = random.Random(0)
    tags = rng.sample(sorted({label for a in corpus.train for label in a.labels}), 1000)
    for count in 1000, 100_000:
        padding = (f"{make_word(rng)} {make_word(rng)}".title() for _ in range(count - len(tags)))
        names = write_lines(directory / "names.txt", [*tags, *padding])
        result = run_in_subprocess(run_newsdesk, None, corpus.test_file, names)
        yield f"wikinews, {count:,} names, no corpus", "newsdesk", result


def measure_many_tags(directory: Path, tag_count: int = 50_000) -> Row:
    """A synthetic corpus: each tag has five words, and shares twenty with its group of fifty."""
    rng = random.Random(0)
    tag_words = [[make_word(rng) for _ in range(5)] for _ in range(tag_count)]
    group_words = [[make_word(rng) for _ in range(20)] for _ in range(tag_count // 50)]

    def make_line(tag: int) -> str:
        tags = {tag, *(tag // 50 * 50 + rng.randrange(50) for _ in range(2))}
        words = [word for index in sorted(tags) for word in rng.sample(tag_words[index], 3)]
        words += rng.sample(group_words[tag // 50], 8) + rng.choice(group_words)[:5]
        rng.shuffle(words)
        return orjson.dumps({"body": " ".join(words), "labels": [f"tag{x}" for x in tags]}).decode()

    train_file = write_lines(directory / "train.jsonl", map(make_line, [*range(tag_count)] * 2))
    test_file = write_lines(directory / "test.jsonl", map(make_line, range(0, tag_count, 10)))
    result = run_in_subprocess(run_newsdesk, train_file, test_file, None)
    return f"{tag_count:,} synthetic tags", "newsdesk", result


def make_word(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=7))


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("\n".join(sorted(lines)), encoding="utf-8")
    return path


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
@click.option("--peer/--no-peer", default=True, help="Also run Omikuji.")
@click.option("--limit", type=int, help="Use at most this many articles of each part.")
@click.option("--data", default=DATA_DIRECTORY, type=click.Path(exists=True, path_type=Path))
def main(cases: tuple[str, ...], peer: bool, limit: int | None, data: Path) -> None:
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as directory:
        for case in cases or CASES:
            if case == "many-tags":
                rows.append(measure_many_tags(Path(directory)))
            elif case == "list-size":
                rows += compare_list_sizes(Corpus(data, "wikinews", limit), Path(directory))
            else:
                rows += compare_on_corpus(Corpus(data, case, limit), Path(directory), peer)
    cells = [[*row, f"{f1:.3f}", *map(format_number, costs)] for *row, (f1, *costs) in rows]
    click.echo(format_table(HEADER, cells))


if __name__ == "__main__":
    main()
