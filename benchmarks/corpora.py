"""Benchmark corpora, and a disk cache of the models trained on them."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from xopen import xopen

from newsdesk import models
from newsdesk.articles import files
from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.records import Article

from .child_process import run_in_subprocess
from .peers.libraries import CACHE_DIRECTORY
from .peers.peer import Peer

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = ROOT.parent / "shared" / "data"


@dataclass(frozen=True)
class Corpus:
    data: Path
    name: str
    limit: int | None = None
    """Maximum number of articles to use from each split."""
    keep_models: bool = False
    """Reuse cached newsdesk models even if the source code has changed."""

    @cached_property
    def train_file(self) -> Path:
        return self._prepare_file(
            "task1-validation.txt.gz" if self.name == "lshtc" else "train.jsonl.gz"
        )

    @cached_property
    def test_file(self) -> Path:
        return self._prepare_file("task1-test.txt.gz" if self.name == "lshtc" else "test.jsonl.gz")

    @cached_property
    def train(self) -> list[Article]:
        return list(files.read([self.train_file]))

    @cached_property
    def test(self) -> list[Article]:
        return list(files.read([self.test_file]))

    @property
    def taxonomy(self) -> Path | None:
        return self.data / self.name / "cat_hier.txt" if self.name == "lshtc" else None

    def get_label_path(self, label: str) -> Sequence[str]:
        """Return the path from the root of the taxonomy to `label`, inclusive."""
        if self.taxonomy:
            return self._label_paths[label]
        levels = label.split("/")
        return ["/".join(levels[: depth + 1]) for depth in range(len(levels))]

    def get_peer_file(self, peer_class: type[Peer], **options: Any) -> Path:
        train = partial(_train_peer, replace(self), peer_class, options)
        return self._get_or_train(
            peer_class.__name__, options, [Path(inspect.getfile(peer_class))], train
        )

    def get_model_file(self, **options: Any) -> Path:
        train = partial(_train_newsdesk, replace(self), options)
        source_files = sorted([*ROOT.glob("models/**/*.py"), *ROOT.glob("articles/**/*.py")])
        if self.keep_models:
            with suppress(NewsdeskError):  # Retrain if the cached model no longer loads.
                path = self._get_or_train(
                    "newsdesk", options, source_files, train, ignore_source_changes=True
                )
                models.load(path)
                return path
        return self._get_or_train("newsdesk", options, source_files, train)

    def load_peer(self, peer_class: type[Peer], **options: Any) -> Peer:
        return peer_class.load(self.get_peer_file(peer_class, **options))

    def load_model(self, **options: Any) -> Any:
        return models.load(self.get_model_file(**options))

    @cached_property
    def _label_paths(self) -> dict[str, list[str]]:
        assert self.taxonomy
        return {path[-1]: path for path in map(str.split, self.taxonomy.read_text().splitlines())}

    def _prepare_file(self, name: str) -> Path:
        full_path = self.data / self.name / name
        if self.limit is None:
            return full_path
        truncated_path = CACHE_DIRECTORY / f"{self.name}-{self.limit}-{name}"
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with xopen(full_path, "rb") as lines, xopen(truncated_path, "wb", threads=0) as output:
            output.writelines(islice(lines, self.limit))
        return truncated_path

    def _get_or_train(
        self,
        model_name: str,
        options: Mapping[str, Any],
        source_files: Iterable[Path],
        train: Callable[[Path], None],
        ignore_source_changes: bool = False,
    ) -> Path:
        """Return the cached model's path. Retrain if its data, options or source have changed."""
        input_hash = _hash_bytes(
            [self.train_file.read_bytes(), repr(sorted(options.items())).encode()]
        )
        source_hash = _hash_bytes(map(Path.read_bytes, source_files))
        path = CACHE_DIRECTORY / f"{self.name}-{model_name}-{input_hash}.model"
        hash_file = path.with_suffix(".source")
        if not (
            path.exists()
            and hash_file.exists()
            and (ignore_source_changes or hash_file.read_text() == source_hash)
        ):
            print(f"Training {model_name} on {self.name} {options or ''}", file=sys.stderr)
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            hash_file.unlink(missing_ok=True)
            # Training fragments the heap, which would slow later measurements in this process.
            run_in_subprocess(train, path)
            hash_file.write_text(source_hash)
        return path


def compute_accuracy(
    true_labels: Sequence[Sequence[str]], records: Sequence[Mapping[str, Any]]
) -> float:
    """Return the fraction of `records` whose labels exactly match `true_labels`."""
    predicted = (record.get("labels", [record["label"]]) for record in records)
    correct_count = sum(set(a) == set(b) for a, b in zip(true_labels, predicted, strict=True))
    return correct_count / len(true_labels)


def _train_peer(
    corpus: Corpus, peer_class: type[Peer], options: Mapping[str, Any], path: Path
) -> None:
    peer_class(corpus.train, **options).save(path)


def _train_newsdesk(corpus: Corpus, options: Mapping[str, Any], path: Path) -> None:
    models.train(corpus.train_file, taxonomy=corpus.taxonomy, **options).save(path)


def _hash_bytes(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
