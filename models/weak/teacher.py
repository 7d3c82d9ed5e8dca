"""Load a pretrained model. It is used only in training: the model file does not depend on it."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...articles.records import Article
from ..errors import TrainingError
from .static_teacher import StaticTeacher
from .transformer_teacher import TransformerTeacher, translate_teacher_errors

Teacher = StaticTeacher | TransformerTeacher

# huggingface_hub passes its timeout to poll(), which overflows above 2**31 milliseconds.
_MAX_TIMEOUT_SECONDS = 86_400


def load_teacher(name: str, report_progress: Callable[[str], object] = str) -> Teacher:
    """Load the model `name` from a directory or the Hugging Face hub."""
    report_progress("Loading the teacher")
    with translate_teacher_errors(name):
        config, revision = _load_config(name)
        if config.get("model_type") != "model2vec":
            return TransformerTeacher(name, config, revision, report_progress)
        _require_module("model2vec")
        return StaticTeacher(name)


def format_teacher_input(teacher: Teacher | type[Teacher], article: Article) -> str:
    """Return the start of `article`, up to the input length of `teacher`."""
    text = ". ".join(filter(None, [article.title, article.body[: 2 * teacher.max_characters]]))
    return " ".join(text.split())[: teacher.max_characters]


def _load_config(name: str) -> tuple[dict[str, Any], str]:
    """Return a model's configuration, and a revision string that changes with the model."""
    if (directory := Path(name)).is_dir():
        stats = [(path, path.stat()) for path in sorted(directory.resolve().rglob("*"))]
        revision = repr([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats])
        return json.loads((directory / "config.json").read_bytes()), revision
    _require_module("huggingface_hub")
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    config = Path(hf_hub_download(name, "config.json"))
    commit = config.parent.name
    return json.loads(config.read_bytes()), f"{name} {commit}"


def _require_module(module_name: str) -> None:
    if not find_spec(module_name):
        raise TrainingError(
            "--teacher needs the extra [embeddings] for static embeddings, or [teacher] for a "
            "transformer: pip install 'newsdesk[embeddings]'"
        )
