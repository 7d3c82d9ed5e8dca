"""A pretrained transformer, used only during training. The model file does not depend on it."""
# pyright: reportMissingImports=false

import functools
import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import metadata
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from ..errors import TrainingError
from ..native.jit import Array

MAX_TOKENS = 96
"""The teacher's input length. News articles state their subject first."""
BATCH_SIZE = 32


class TransformerTeacher:
    """A sentence encoder or a text classifier. `revision` identifies its cached outputs."""

    max_characters = 10 * MAX_TOKENS

    def __init__(
        self,
        name: str,
        config: dict[str, Any],
        revision: str,
        report_progress: Callable[[str], object] = str,
    ) -> None:
        try:  # Versions before 6 execute code found in a model's directory.
            is_installed = int(metadata.version("sentence-transformers").partition(".")[0]) >= 6
        except metadata.PackageNotFoundError:
            is_installed = False
        if not is_installed:
            raise TrainingError(
                f"--teacher {name} is a transformer, and needs the extra [teacher]: "
                "pip install 'newsdesk[teacher]'"
            )
        self.name, self._report_progress = name, report_progress
        architectures = config.get("architectures") or []
        self.labels: list[str] = []
        """The classes of a classifier. Empty for an encoder."""
        if any(
            architecture.endswith("ForSequenceClassification") for architecture in architectures
        ):
            names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
            self.labels = [names[index] for index in sorted(names, key=int)]
        cache_id = hashlib.sha256(f"{revision} {MAX_TOKENS}".encode()).hexdigest()[:16]
        self._cache_path = user_cache_path("newsdesk") / "teachers" / f"{cache_id}.sqlite"

    def compute_outputs(self, texts: Sequence[str]) -> Array:
        """Return an encoder's embedding or a classifier's logits for each of `texts`.

        Outputs are cached after each batch, keyed by text hash, so an interrupted run can resume.
        """
        keys = [hashlib.sha256(text.encode(errors="replace")).digest()[:16] for text in texts]
        with self._translate_errors():
            self._cache_path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._cache_path, timeout=60)) as cache:
                cache.execute("pragma synchronous = off")
                cache.execute("create table if not exists outputs (text blob primary key, output)")

                def get_cached_output(key: bytes) -> tuple[bytes] | None:
                    return cache.execute(
                        "select output from outputs where text=?", [key]
                    ).fetchone()

                uncached = {
                    key: text
                    for key, text in zip(keys, texts, strict=True)
                    if not get_cached_output(key)
                }
                # Sorting by length minimises the padding in each batch.
                pending_keys = sorted(uncached, key=lambda key: len(uncached[key]))
                for start in range(0, len(pending_keys), BATCH_SIZE):
                    self._report_progress(
                        f"Running the teacher: {start:,} of {len(pending_keys):,} texts"
                    )
                    batch = pending_keys[start : start + BATCH_SIZE]
                    outputs = self._infer([uncached[key] for key in batch]).astype(np.float16)
                    with cache:
                        rows = zip(batch, map(np.ndarray.tobytes, outputs), strict=True)
                        cache.executemany("insert or replace into outputs values (?, ?)", rows)
                vectors = [
                    np.frombuffer(row[0], np.float16) for row in map(get_cached_output, keys) if row
                ]
        return np.array(vectors, np.float32)

    @functools.cached_property
    def _infer(self) -> Callable[[list[str]], Array]:
        """The inference function, loaded on the first cache miss. It uses a GPU if there is one."""
        import sentence_transformers
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model: Any
        if self.labels:
            model = transformers.pipeline("text-classification", self.name, trust_remote_code=False)

            def run_model(texts: list[str]) -> Any:
                options = {"truncation": True, "max_length": MAX_TOKENS, "return_tensors": "pt"}
                inputs = model.tokenizer(texts, padding=True, **options).to(model.device)
                return model.model(**inputs).logits
        else:
            model = sentence_transformers.SentenceTransformer(self.name, trust_remote_code=False)
            model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
            run_model = functools.partial(
                model.encode, convert_to_tensor=True, show_progress_bar=False
            )

        # On CPUs that support bfloat16, it is several times faster and gives similar rankings.
        use_bfloat16 = model.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

        def infer(texts: list[str]) -> Array:
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
                return run_model(texts).float().cpu().numpy()

        return infer

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        with translate_teacher_errors(self.name):
            try:
                yield
            except sqlite3.Error as error:
                message = f"the teacher's cache {self._cache_path} failed: {error}"
                raise TrainingError(message) from None


@contextmanager
def translate_teacher_errors(name: str) -> Iterator[None]:
    """Raise `TrainingError`, since the libraries share no exception type for an unusable model."""
    try:
        yield
    except TrainingError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise TrainingError(f"--teacher {name} cannot be used: {cause}") from error
