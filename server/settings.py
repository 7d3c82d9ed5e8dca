"""Settings and limits of the `serve` command."""

from dataclasses import dataclass
from typing import Annotated

from ..articles.output.settings import JsonFormat
from ..broker.connection import split_address
from ..endpoints.listening import TokenFile, read_access_token

MAX_ARTICLES_PER_REQUEST = 10_000


@dataclass(frozen=True)
class ServerSettings:
    model: Annotated[
        tuple[str, ...],
        "A model file or a project file; or one model file per language, as pt=FILE --model "
        "en=FILE. [default: the project]",
        "MODEL",
    ]
    listen: Annotated[str, "Serve here. A non-loopback address needs a token.", "HOST:PORT"] = (
        "127.0.0.1:9110"
    )
    token_file: TokenFile = None
    output_format: Annotated[
        JsonFormat,
        "Label records; ninjs items with our subjects added; or the incoming JSON with the record.",
    ] = "json"

    def __post_init__(self) -> None:
        split_address("--listen", self.listen)

    def read_token(self) -> str | None:
        return read_access_token(self.listen, self.token_file, "use the model")
