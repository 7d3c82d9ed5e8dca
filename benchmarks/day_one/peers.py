"""Compare newsdesk with zero-shot and few-shot transformers on accuracy and CPU per article."""
# pyright: reportMissingImports=false

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import mean

from newsdesk.articles.records import Article
from newsdesk.models import Model, train
from newsdesk.models.weak.teacher import format_teacher_input
from newsdesk.models.weak.transformer_teacher import TransformerTeacher

from ..peers import libraries
from ..tables import format_number
from .tables import Corpus, Row

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

ZERO_SHOT = "facebook/bart-large-mnli"
LABELS_PER_CLASS = 8
Classify = Callable[[Sequence[Article]], list[str | None]]


def compare_with_peers(corpus: Corpus, sample_size: int) -> Iterator[Row]:
    """Run each classifier in batches on one thread. Transformers use bfloat16 if supported."""
    libraries.add_to_path("setfit")
    import torch

    torch.set_num_threads(1)
    labelled = corpus.sample_per_class(LABELS_PER_CLASS, seed=0)
    test = corpus.read_split("test")[:sample_size]
    few_shot_model = train(labelled, unlabelled=corpus.unlabelled, teacher=ENCODER)
    classifiers = [
        ("newsdesk", 0, _wrap_newsdesk(corpus.train_from_names(teacher=ENCODER))),
        (ZERO_SHOT, 0, _load_zero_shot(sorted({article.labels[0] for article in labelled}))),
        ("newsdesk", LABELS_PER_CLASS, _wrap_newsdesk(few_shot_model)),
        ("SetFit", LABELS_PER_CLASS, _load_setfit(corpus, labelled)),
    ]
    yield ["Tagger", "Labels per class", f"Accuracy on {len(test):,}", "CPU an article, µs"]
    for name, labels_per_class, classify in classifiers:
        with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
            classify(test[:1])
            start_time, run_count, predicted = time.process_time(), 0, []
            while not run_count or time.process_time() - start_time < 1:
                predicted, run_count = classify(test), run_count + 1
            seconds = (time.process_time() - start_time) / run_count / len(test)
        accuracy = mean(
            label in article.labels for label, article in zip(predicted, test, strict=True)
        )
        yield [name, str(labels_per_class), f"{accuracy:.3f}", format_number(seconds * 1e6)]


def _format_input(article: Article) -> str:
    return format_teacher_input(TransformerTeacher, article)


def _wrap_newsdesk(model: Model) -> Classify:
    return lambda articles: [record["label"] for record in model.classify(articles)]


def _load_zero_shot(class_names: list[str]) -> Classify:
    from transformers import pipeline

    classifier = pipeline("zero-shot-classification", ZERO_SHOT, device="cpu", batch_size=8)
    return lambda articles: [
        result["labels"][0] for result in classifier([*map(_format_input, articles)], class_names)
    ]


def _load_setfit(corpus: Corpus, labelled: Sequence[Article]) -> Classify:
    """Load SetFit from the cache directory, training it with default settings on first use."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    directory = libraries.CACHE_DIRECTORY / f"{corpus.name}-setfit-{LABELS_PER_CLASS}"
    if not directory.exists():
        model = SetFitModel.from_pretrained(ENCODER, device="cpu")
        columns = {
            "text": [*map(_format_input, labelled)],
            "label": [a.labels[0] for a in labelled],
        }
        with tempfile.TemporaryDirectory() as temporary_directory:
            arguments = TrainingArguments(temporary_directory, save_strategy="no", report_to="none")
            Trainer(model, arguments, Dataset.from_dict(columns)).train()
        model.save_pretrained(directory)
    model = SetFitModel.from_pretrained(directory, device="cpu")
    return lambda articles: [*map(str, model.predict([*map(_format_input, articles)]))]
