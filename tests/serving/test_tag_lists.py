from newsdesk.models import train
from newsdesk.serving.loader import PipelineLoader
from newsdesk.serving.settings import FacetSettings
from newsdesk.serving.sources import FileSource

STORY = {"title": "Talks in Oslo and Lisbon", "body": "Delegates from Lisbon arrived in Oslo."}


def test_added_name_is_tagged_and_a_broken_list_keeps_the_previous_one(tmp_path):
    (names := tmp_path / "names.txt").write_text("Oslo\nMadrid\n")
    train(names=names).save(tmp_path / "model")
    loader = PipelineLoader(FileSource([tmp_path / "model"], FacetSettings(names=names)))
    [before] = loader.pipeline.classify([STORY])
    names.write_text("Oslo\nMadrid\nLisbon\n")
    assert loader.refresh() == []
    names.unlink()
    [error] = loader.refresh()
    [after] = loader.pipeline.classify([STORY])
    assert (before["labels"], sorted(after["labels"])) == (["Oslo"], ["Lisbon", "Oslo"])
    assert before["model"] != after["model"]
    assert error.startswith("keeping the previous tag list")
