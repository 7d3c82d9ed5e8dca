"""The project file, as the commands read it."""

import json
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from newsdesk import serving
from newsdesk.articles.errors import NewsdeskError
from newsdesk.cli.config import parse_options
from newsdesk.cli.main import COMMANDS, newsdesk
from newsdesk.serving.loader import PipelineLoader
from newsdesk.serving.project import ProjectError, read_project
from newsdesk.serving.settings import FacetSettings
from newsdesk.serving.sources import open_source
from newsdesk.serving.store import StoreUnavailableError

FACET = '[facets.section]\narchive = "archive.jsonl"\n'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, sample):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample, "archive.jsonl")


def write_project(text, path="newsdesk.toml", model=None):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    if model:
        project = read_project(path)
        for name in project.facets:
            project.store.promote(name, project.store.add_model(model), "test")
        return project


def get_options(name, *arguments):
    with click.Context(newsdesk):
        return parse_options(name, arguments).params


def invoke_command(*arguments, status=0, **options):
    result = CliRunner().invoke(newsdesk, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def get_current_model(path="newsdesk.toml", facet="section"):
    store = read_project(path).store
    return store.load_model(store.get_current(facet).model_id)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_accepts_config(name):
    assert "--config FILE" in invoke_command(name, "--help").output


def test_flag_beats_variable_beats_table_beats_top_level_key(monkeypatch):
    write_project('brokers = "top:1"\n[tail]\nbrokers = "table:1"\n')
    assert get_options("monitor")["brokers"] == "top:1"
    assert get_options("tail")["brokers"] == "table:1"
    monkeypatch.setenv("NEWSDESK_BROKERS", "shared:1")
    assert get_options("tail")["brokers"] == "shared:1"
    monkeypatch.setenv("NEWSDESK_TAIL_BROKERS", "own:1")
    assert get_options("tail")["brokers"] == "own:1"
    assert get_options("tail", "--brokers", "flag:1")["brokers"] == "flag:1"


def test_config_flag_beats_variable_beats_working_directory(monkeypatch):
    for number, path in enumerate(["newsdesk.toml", "variable.toml", "flag.toml"]):
        write_project(f"last = {number}", path)
    assert get_options("tail")["last"] == 0
    monkeypatch.setenv("NEWSDESK_CONFIG", "variable.toml")
    assert get_options("tail")["last"] == 1
    assert get_options("tail", "--config", "flag.toml")["last"] == 2


def test_paths_and_default_paths_are_relative_to_the_file():
    write_project(f'{FACET}[worker]\nmodel = ["pt=a.model"]\nrules = "r.csv"', "desk/a.toml")
    worker, monitor = (get_options(name, "--config=desk/a.toml") for name in ("worker", "monitor"))
    assert (worker["model"], worker["rules"]) == (("pt=desk/a.model",), Path("desk/r.csv"))
    assert monitor["db"] == Path("desk/monitor.db")
    assert read_project("desk/a.toml").store.location == "desk/store"


def test_other_commands_follow_the_worker_topics_and_the_broker_port():
    write_project('[worker]\ninput = "in"\noutput = "out"\n[broker]\nport = 1234')
    replay = get_options("replay", "archive.jsonl")
    assert (replay["topic"], replay["labels"], replay["brokers"]) == ("in", "out", "127.0.0.1:1234")
    assert (get_options("tail")["topic"], get_options("monitor")["labels"]) == ("out", ("out",))


def test_windows_file_with_tables_and_dates_as_values_is_read():
    text = f'client_option.linger.ms = 5\n{FACET}since = 2024-01-31\nfield = {{body = "text"}}\n'
    Path("newsdesk.toml").write_text(text, "utf-8-sig", newline="\r\n")
    facet = read_project("newsdesk.toml").get_facet()
    assert facet.training_settings.since == "2024-01-31"
    assert facet.parser_settings.field == ("body=text",)
    assert get_options("tail")["client_option"] == ("linger.ms=5",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('brokres = "a:1"', "brokres: unknown key; the nearest valid key is brokers"),
        ("[moniter]", "moniter: unknown key; the nearest valid key is monitor"),
        ("[monitor]\nkeep-days = 3", "monitor.keep-days: .* key is keep_days"),
        ("[monitor.export]\not = 1", r"monitor\.export\.ot: .* key is out"),
        (FACET + "labelmap = 1", "facets.section.labelmap: .* key is label_map"),
        ('[tail]\nlast = "3"', "tail.last: expected an integer, got '3'"),
        ("[worker]\ndrain = 1", "worker.drain: expected true or false"),
        ("keep_days = true", "keep_days: expected a number"),
        ("[broker]\nport = 70000", "broker.port: 70000 is not in the range"),
        (FACET + 'method = "svn"', "facets.section.method: expected one of svm"),
        (FACET + "min_confidence = 50", "facets.section.min_confidence: .* from 0 to 1"),
        ('[facets]\narchive = "a"', "facets.archive: expected a table"),
        ('[facets."../a"]', "facets.../a: a facet's name"),
        ("learn = false", "learn: expected a table"),
        ('topic = "labels"', "topic: ambiguous"),
        ("brokers = kafka:9092", "is not valid TOML .* line 1"),
    ],
)
def test_invalid_file_is_reported_with_its_name_and_key(text, message):
    write_project(text)
    with pytest.raises(ProjectError, match=f"^newsdesk.toml:? {message}"):
        get_options("tail")


@pytest.mark.parametrize(
    "text",
    [
        'sasl_password = "hunter2"',
        '[monitor]\ntoken = "hunter2"',
        'client_option = ["ssl.key.password=hunter2"]',
        'store = "s3://key:hunter2@bucket"',
    ],
)
def test_secret_is_rejected_without_being_printed(text):
    write_project(text)
    with pytest.raises(ProjectError, match=r"NEWSDESK_|environment") as error:
        get_options("tail")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("arguments", [("replay", "archive.jsonl"), ("feed", "http://127.0.0.1/")])
def test_shared_topic_variable_does_not_redirect_a_producer(monkeypatch, arguments):
    monkeypatch.setenv("NEWSDESK_TOPIC", "labels.final")
    assert get_options("tail")["topic"] == "labels.final"
    with pytest.raises(click.UsageError, match="applies only to tail"):
        get_options(*arguments)
    monkeypatch.setenv(f"NEWSDESK_{arguments[0].upper()}_TOPIC", "wire")
    assert get_options(*arguments)["topic"] == "wire"


@pytest.mark.parametrize("flag", ["--group", "--output"])
def test_reclassification_cannot_inherit_the_live_group_or_output(flag):
    write_project(FACET + '[worker]\noutput = "live"\ngroup = "live"')
    assert (
        "--from needs" in invoke_command("worker", "--from=earliest", flag, "new", status=2).output
    )


def test_facet_option_beats_top_level_key_and_flag_beats_both(model):
    write_project(f"top = 2\n{FACET}min_confidence = 1\n[facets.other]\ntop = 4", model=model)

    Path("story.txt").write_text("A match")

    def classify(*flags):
        return json.loads(invoke_command("classify", "newsdesk.toml", "story.txt", *flags).stdout)

    record = classify()
    assert record["label"] is None and record["facets"]["other"]["label"]
    assert len(record["facets"]["other"]["alternatives"]) == 3
    record = classify("--min-confidence=0")
    assert record["label"] and len(record["alternatives"]) == 1


def test_python_loads_a_project_file(model):
    write_project(FACET, model=model)
    assert serving.load("newsdesk.toml").classify(["Goal"]) == model.classify(["Goal"])


def test_facet_without_a_model_names_the_command_that_trains_it():
    write_project(FACET)
    with pytest.raises(NewsdeskError, match=r"facet section has no model .*newsdesk train"):
        serving.load("newsdesk.toml")


def test_promotion_is_retried_after_a_transient_store_failure(model, small_models):
    store = write_project(FACET, model=model).store
    loader = PipelineLoader(open_source(["newsdesk.toml"], FacetSettings()))
    new_id = store.promote("section", store.add_model(small_models[0]), "test").model_id
    path = Path(f"store/models/{new_id}.model")
    path.rename("moved")
    path.mkdir()
    with pytest.raises(StoreUnavailableError):
        store.load_model(new_id)
    assert loader.refresh() and list(loader.pipeline.models) == [model.id]
    path.rmdir()
    Path("moved").rename(path)
    assert not loader.refresh() and list(loader.pipeline.models) == [new_id]


def test_invalid_update_does_not_keep_the_model_out_of_service(model, caplog):
    store = write_project(FACET, model=model).store
    store.write_update(store.get_current("section"), b"damaged")
    assert serving.load("newsdesk.toml").classify(["Goal"]) == model.classify(["Goal"])
    assert "without its online update" in caplog.text


def test_edited_tag_list_is_served_without_retraining():
    Path("names.txt").write_text("United Nations\n")
    invoke_command("init", "--names", "names.txt")
    invoke_command("train")
    loader = PipelineLoader(open_source(["newsdesk.toml"], FacetSettings()))
    Path("names.txt").write_text("United Nations\nSecurity Council\n")
    assert not loader.refresh()
    [record] = loader.pipeline.classify(["The Security Council met"])
    assert record["labels"] == ["Security Council"]


def test_invalid_tag_list_does_not_block_another_facet(model, small_models):
    Path("names.csv").write_text("id,name\nun,United Nations\n")
    store = write_project(FACET + '[facets.tags]\nnames = "names.csv"', model=model).store
    invoke_command("train", "--facet", "tags")
    loader = PipelineLoader(open_source(["newsdesk.toml"], FacetSettings()))
    Path("names.csv").write_text("id,name\nun,United Nations\nun,Security Council\n")
    store.promote("section", store.add_model(small_models[0]), "test")
    [error] = loader.refresh()
    assert error.startswith("keeping the previous tag list")
    [record] = loader.pipeline.classify(["The United Nations met"])
    assert record["model"] == small_models[0].id
    assert record["facets"]["tags"]["labels"] == ["United Nations"]


@pytest.mark.parametrize("arguments", [(), ("archive.jsonl",), ("--cost=2",)])
def test_retraining_keeps_the_label_map(arguments):
    Path("map.csv").write_text("old,new\nsport/tennis,sport/rackets\n")
    invoke_command("init", "archive.jsonl", "--label-map", "map.csv", "--no-validate")
    invoke_command("train", *arguments)
    assert "sport/rackets" in (model := get_current_model()).labels
    assert model.history.articles == 320


def test_corpus_is_added_to_the_archive_unless_there_is_an_output_file():
    write_project(FACET + "validate = false")
    Path("new.csv").write_text("title,label\nNew opera opens,arts\nA frost tonight,weather\n")
    invoke_command("train", "new.csv")
    assert get_current_model().history.articles == 322
    assert "from 2 articles" in invoke_command("train", "new.csv", "-o", "new.model").stderr
    assert len(read_project("newsdesk.toml").store.list_models()) == 1


@pytest.mark.parametrize("flag", ["--no-promote", "--holdout=0.2"])
def test_trial_training_leaves_the_current_model(flag, small_models):
    write_project(FACET + "validate = false", model=small_models[0])
    invoke_command("train", flag)
    assert get_current_model().id == small_models[0].id


def test_models_promotes_files_and_ids_and_rolls_back(model, model_file, small_models):
    write_project(FACET, model=(first := small_models[0]))
    invoke_command("models", "promote", str(model_file), "--reason", "better\x1b[2J")
    assert get_current_model().id == model.id
    invoke_command("models", "rollback")
    assert json.loads(invoke_command("models", "list", "--json").stdout)["current"] == {
        "section": first.id
    }
    invoke_command("models", "promote", model.id[:6])
    invoke_command("models", "export", first.id, "first.model")
    assert get_current_model().id == model.id
    assert first.id in invoke_command("inspect", "first.model").stdout
    assert "better\\x1b[2J" in invoke_command("models", "list").stdout


def test_models_lists_the_micro_f1_of_a_multi_label_model():
    invoke_command("init", "archive.jsonl", "--multi-label")
    invoke_command("train")
    expected = f"micro-F1 {get_current_model().history.micro_f1:.3f}"
    assert expected in invoke_command("models", "list").stdout


def test_models_needs_a_facet_if_there_are_several(model):
    write_project(FACET + "[facets.tags]", model=model)
    assert "pass --facet" in invoke_command("models", "promote", model.id, status=2).output


def test_init_writes_paths_relative_to_the_file_and_never_overwrites():
    Path("archive.jsonl").rename(archive := 'my "archive" é.jsonl')
    assert (
        "newsdesk run --config desk/a.toml"
        in invoke_command("init", archive, "--config=desk/a.toml").stdout
    )
    [path] = read_project("desk/a.toml").get_facet().archive
    assert path.samefile(archive)
    with pytest.raises(NewsdeskError, match="already exists"):
        invoke_command("init", archive, "--config=desk/a.toml")


def test_init_accepts_an_archive_without_labels_only_with_a_taxonomy():
    Path("bare.csv").write_text("title\nRates are held\n")
    Path("sections.txt").write_text("sport\nbusiness\n")
    with pytest.raises(NewsdeskError, match="--field label=COLUMN"):
        invoke_command("init", "bare.csv")
    invoke_command("init", "bare.csv", "--taxonomy", "sections.txt")
    assert read_project("newsdesk.toml").get_facet().supervision.unlabelled == (Path("bare.csv"),)


def test_taxonomy_alone_gives_a_first_model():
    Path("sections.csv").write_text("code,keywords\nsport,goal match\nbusiness,bank shares\n")
    invoke_command("init", "--taxonomy", "sections.csv")
    invoke_command("train")
    assert get_current_model().classify(["Bank shares fall"])[0]["label"] == "business"
