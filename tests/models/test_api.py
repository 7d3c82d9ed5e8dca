import gzip

import numpy as np
import pytest

from newsdesk.articles.errors import IncompleteFileError
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.errors import TrainingError

ROWS = [{"texto": "golo do avançado", "tema": "bola"}, {"texto": "ações sobem", "tema": "bolsa"}]


@pytest.mark.parametrize(
    "field", [["body=texto", "label=tema"], {"body": "texto", "label": "tema"}], ids=str
)
def test_train_applies_parser_settings_to_files_and_dicts(field, tmp_path):
    lines = ["texto;tema", *(";".join(row.values()) for row in ROWS)]
    (tmp_path / "old.csv").write_text("\n".join(lines), "cp1252")
    from_file = train(tmp_path / "old.csv", encoding="cp1252", field=field)
    assert from_file.history.sources == ["old.csv"]
    for model in from_file, train(ROWS, field=field):
        assert model.classify(["ações"])[0]["label"] == "bolsa"


def test_train_skips_a_table_row_without_text():
    import pandas as pd

    table = pd.DataFrame([*ROWS, {"tema": "bola"}])
    model = train(table, field={"body": "texto", "label": "tema"})
    assert (model.labels, model.history.articles) == (["bola", "bolsa"], 2)


def test_train_treats_a_dict_as_one_article():
    with pytest.raises(TrainingError, match="found 1 usable articles with only 'a'"):
        train({"body": "text", "label": "a"})


@pytest.mark.parametrize("role", ["corpus", "unlabelled"])
def test_train_rejects_a_truncated_file(role, sample, tmp_path):
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(sample.read_bytes())[:-2000])
    with pytest.raises(IncompleteFileError, match=r"cut\.jsonl\.gz.*no model"):
        train(**{"corpus": sample, role: tmp_path / "cut.jsonl.gz"})


def test_numpy_strings_classify_like_python_strings():
    model = train(ROWS, field={"body": "texto", "label": "tema"})
    plain = "golo do avançado", "pt"

    def classify_title(title, language):
        return model.classify([Article(title=title), {"title": title, "language": language}])

    assert classify_title(*np.array(plain)) == classify_title(*plain)
