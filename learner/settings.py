"""Settings of `newsdesk learn`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..broker.connection import check_topic_name, split_address

DEFAULT_RETRAIN_SECONDS = 7 * 86_400


@dataclass(frozen=True)
class LearningSettings:
    review_window: Annotated[
        float, "A story that nobody corrects within this time counts as uncorrected.", "SECONDS"
    ] = 3600
    retrain: Annotated[bool, "Retrain on a schedule, and when enough has changed."] = True
    retrain_every: Annotated[
        float | None,
        "The interval between retraining runs. [default: a week; none in a backtest]",
        "SECONDS",
    ] = None
    retrain_after: Annotated[
        int | None,
        "Also retrain after this many new or changed labels. [default: a quarter of the model's "
        "training articles, and at least 300]",
        "N",
    ] = None

    def __post_init__(self) -> None:
        if not self.review_window >= 0:
            raise ValueError(f"--review-window must be 0 or more, got {self.review_window}")
        limits = {"--retrain-every": self.retrain_every, "--retrain-after": self.retrain_after}
        for flag, value in limits.items():
            if value is not None and not value > 0:
                raise ValueError(f"{flag} must be positive, got {value}")


@dataclass(frozen=True)
class ServiceSettings:
    final: Annotated[str, "The monitor's topic of final labels.", "TOPIC"] = "labels.final"
    store: Annotated[str | None, "The model store. [default: the project's]", "DIRECTORY|URL"] = (
        None
    )
    state: Annotated[Path, "The learner's SQLite database.", "FILE"] = Path("learner.db")
    public_status: Annotated[
        tuple[str, ...], "Learn from stories of this status too. Repeatable.", "STATUS"
    ] = ()
    metrics: Annotated[str, "Serve /metrics and the probes here.", "HOST:PORT"] = "127.0.0.1:9111"

    def __post_init__(self) -> None:
        check_topic_name(self.final)
        split_address("--metrics", self.metrics)


@dataclass(frozen=True)
class BacktestSettings:
    backtest: Annotated[
        Path | None,
        "Replay this dated, labelled archive without Kafka, and print the accuracy with and "
        "without learning. The store is not changed.",
        "CORPUS",
    ] = None
    review_rate: Annotated[
        float, "In a backtest, the fraction of mistakes that editors correct.", "FRACTION"
    ] = 0.3
    true_labels: Annotated[bool, "In a backtest, every article arrives with its label."] = False
    facet: Annotated[
        str | None, "In a backtest, the facet of CORPUS's labels. [default: the first]", "NAME"
    ] = None
    json: Annotated[bool, "In a backtest, print the result as JSON."] = False

    def __post_init__(self) -> None:
        if not 0 <= self.review_rate <= 1:
            raise ValueError(f"--review-rate must be from 0 to 1, got {self.review_rate}")
