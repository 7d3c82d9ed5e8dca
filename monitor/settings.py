"""Settings of `newsdesk monitor` and its subcommands."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from ..articles.settings import ParserSettings
from ..broker.connection import check_topic_name, split_address
from ..endpoints.listening import TokenFile, read_access_token

CorrectionsTopic = Annotated[str, "The topic of editors' corrections.", "TOPIC"]
PublicStatuses = Annotated[
    tuple[str, ...], "Show stories of this status too. Repeatable.", "STATUS"
]
DatabaseFile = Annotated[Path, "The monitor's SQLite database.", "FILE"]


@dataclass(frozen=True)
class MonitorSettings:
    labels: Annotated[
        tuple[str, ...], "The label topic. Repeat it to add a candidate model's.", "TOPIC"
    ] = ("labels",)
    corrections: CorrectionsTopic = "corrections"
    final: Annotated[
        str | None, "Publish each story's final label here: the editor's, or the model's.", "TOPIC"
    ] = None
    final_format: Annotated[
        Literal["json", "avro"], "The format of the --final topic. Avro needs a --schema-registry."
    ] = "json"
    public_status: PublicStatuses = ()
    listen: Annotated[
        str, "Serve the page and /metrics here. A non-loopback address needs a token.", "HOST:PORT"
    ] = "127.0.0.1:9109"
    token_file: TokenFile = None
    editor_header: Annotated[
        str | None, "Take the editor's name from this header, which your proxy sets.", "NAME"
    ] = None
    db: DatabaseFile = Path("monitor.db")
    store: Annotated[
        str | None, "The model store, for the page's rules and promotion log.", "PATH_OR_URL"
    ] = None
    keep_days: Annotated[float, "Keep labels of uncorrected stories this long.", "DAYS"] = 30
    max_megabytes: Annotated[float, "Delete the oldest labels above this size.", "MB"] = 2000

    def __post_init__(self) -> None:
        topics = self.topics if self.final is None else (*self.topics, self.final)
        for topic in topics:
            check_topic_name(topic)
            if topics.count(topic) > 1:
                raise ValueError(
                    f"topic {topic} is given twice in --labels, --corrections and --final"
                )
        if not (self.keep_days > 0 and self.max_megabytes > 0):
            raise ValueError(
                "--keep-days and --max-megabytes must be positive, "
                f"got {self.keep_days} and {self.max_megabytes}"
            )
        split_address("--listen", self.listen)

    @property
    def topics(self) -> tuple[str, ...]:
        """The topics that the monitor consumes."""
        return *self.labels, self.corrections

    def load_token(self) -> str | None:
        """Return the access token. Raise ValueError if it is weak, or required but missing."""
        return read_access_token(self.listen, self.token_file, "read articles and send corrections")


@dataclass(frozen=True)
class CorrectionImportSettings:
    corrections: CorrectionsTopic = MonitorSettings.corrections
    facet: Annotated[
        str | None, "The facet of rows that name none. Default: the first.", "NAME"
    ] = None
    new_label: Annotated[
        tuple[str, ...], "Accept this label, although no model has it. Repeatable.", "LABEL"
    ] = ()
    db: DatabaseFile = MonitorSettings.db
    labels: Annotated[
        tuple[str, ...], "Without the database, check labels against this topic's models.", "TOPIC"
    ] = MonitorSettings.labels
    label_separator: Annotated[str | None, "The separator of labels in a cell.", "TEXT"] = None
    encoding: Annotated[str | None, "The files' encoding, if not UTF-8: cp1252.", "NAME"] = None

    def __post_init__(self) -> None:
        check_topic_name(self.corrections)
        ParserSettings(encoding=self.encoding)


@dataclass(frozen=True)
class ExportSettings:
    db: DatabaseFile = MonitorSettings.db
    out: Annotated[
        str, "Write the corpus here; a name in .gz or .zst compresses it.", "FILE", "-o", "--out"
    ] = "-"
    facet: Annotated[
        str | None, "Export the decisions of this facet. Default: the first.", "NAME"
    ] = None
    since: Annotated[str | None, "Only articles of this day or later.", "YYYY-MM-DD"] = None
    until: Annotated[str | None, "Only articles of this day or earlier.", "YYYY-MM-DD"] = None
    audit: Annotated[bool, "Only the random audit, which is a fair sample."] = False

    def __post_init__(self) -> None:
        first_day, last_day = self.days
        if first_day > last_day:
            raise ValueError(
                f"--since must not be after --until, got {self.since} and {self.until}"
            )

    @property
    def days(self) -> tuple[date, date]:
        """The first and the last day, inclusive."""
        return _parse_day("--since", self.since, date.min), _parse_day(
            "--until", self.until, date.max
        )


@dataclass(frozen=True)
class RetagSettings:
    model: Annotated[
        tuple[str, ...], "The model file, or one per language. Default: the project's.", "MODEL"
    ] = ()
    db: DatabaseFile = MonitorSettings.db
    since: Annotated[str | None, "Only stories labelled on this day or later.", "YYYY-MM-DD"] = None
    apply: Annotated[bool, "Publish the changes. Without it, only their counts are shown."] = False

    def __post_init__(self) -> None:
        _parse_day("--since", self.since, date.min)

    @property
    def since_ms(self) -> int:
        epoch = date(1970, 1, 1)
        return (_parse_day("--since", self.since, epoch) - epoch).days * 86_400_000


def _parse_day(option: str, text: str | None, default: date) -> date:
    try:
        return default if text is None else date.fromisoformat(str(text))
    except ValueError:
        raise ValueError(f"{option} must be a day such as 2026-03-31, got {text!r}") from None


@dataclass(frozen=True)
class BackupSettings:
    db: DatabaseFile = MonitorSettings.db
