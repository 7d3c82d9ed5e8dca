"""`python -m benchmarks.peers.api MODEL PORT`: fastText served by a tuned FastAPI application.

It uses the same HTTP parser and event loop as `newsdesk serve`, and no access log. The handler
bypasses the thread pool, and the response bypasses FastAPI's JSON encoder.
"""

import sys
from pathlib import Path

import orjson
import uvicorn

from . import libraries
from .fast_text import FastText

libraries.add_to_path("fastapi")
from fastapi import FastAPI, Response  # noqa: E402
from pydantic import BaseModel  # noqa: E402


class Story(BaseModel):
    id: str = ""
    title: str = ""
    body: str = ""


def main(model_file: str, port: str) -> None:
    model, app = FastText.load(Path(model_file)), FastAPI()

    @app.post("/classify")
    async def classify(story: Story) -> Response:
        return Response(orjson.dumps(model.classify([story])[0]), media_type="application/json")

    uvicorn.run(app, port=int(port), access_log=False, log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
