"""Checks the deployment files against the CLI. deploy/check validates their syntax."""

import re
import shlex
import tomllib
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import click
import pytest
import yaml

from newsdesk.cli import config
from newsdesk.cli.main import newsdesk
from tests.deploy.stack import DEPLOY

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(NEWSDESK_\w+)=(\S+)", DOCKERFILE))
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
SCRAPES = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
KUBERNETES = {
    (resource["kind"], resource["metadata"]["name"]): resource
    for path in DEPLOY.glob("kubernetes/*.yaml")
    for resource in yaml.safe_load_all(path.read_text())
}
PODS = {
    "worker": KUBERNETES["Deployment", "newsdesk-worker"]["spec"]["template"],
    "monitor": KUBERNETES["StatefulSet", "newsdesk-monitor"]["spec"]["template"],
    "serve": KUBERNETES["Deployment", "newsdesk-serve"]["spec"]["template"],
    "learn": KUBERNETES["StatefulSet", "newsdesk-learn"]["spec"]["template"],
}


def get_probe_paths(process):
    container = PODS[process]["spec"]["containers"][0]
    return [probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")]


def parse_options(arguments, variables, project_text="[facets.section]"):
    """Return the CLI's values for `arguments` and `variables`. Fail on an unknown one.

    A temporary file with `project_text` stands for the project file that they name.
    """
    command = newsdesk.get_command(click.Context(newsdesk), arguments[0])
    known_variables = {name for option in command.params for name in option.envvar or ()}
    assert variables.keys() <= known_variables | {"NEWSDESK_CONFIG", "NEWSDESK_STORE"}
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as directory:
        for name, value in (IMAGE_VARIABLES | variables).items():
            patch.setenv(name, value)
        if "--config" in arguments or "NEWSDESK_CONFIG" in variables:
            (path := Path(directory, "newsdesk.toml")).write_text(project_text)
            arguments = [*arguments, "--config", str(path)]
        with click.Context(newsdesk):
            return config.parse_options(arguments[0], arguments[1:]).params


def parse_kubernetes_options(process):
    container = PODS[process]["spec"]["containers"][0]
    variables = {variable["name"]: "x" for variable in container.get("env", [])}
    project_text = KUBERNETES["ConfigMap", "newsdesk"]["data"]["newsdesk.toml"]
    return parse_options(container["args"], variables, project_text)


def parse_compose_options(process):
    service = COMPOSE["services"][process]
    return parse_options(service["command"], service["environment"])


def get_port(options):
    host, port = options.get("metrics", options.get("listen")).split(":")
    assert host == "0.0.0.0"
    return int(port)


def is_mounted(file, directories):
    return any(PurePosixPath(file).is_relative_to(directory) for directory in directories)


def test_the_image_sets_only_variables_that_exist_and_is_built_from_every_package():
    assert parse_options(["worker", "--model", "m"], IMAGE_VARIABLES)["client"] == "confluent"
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())
    included_paths = re.findall(
        r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE
    )
    assert set(project["tool"]["setuptools"]["package-dir"].values()) <= set(included_paths)
    base = f"newsdesk:{project['project']['version']}"
    assert {pod["spec"]["containers"][0]["image"] for pod in PODS.values()} == {base}


def test_precompile_uses_valid_options_and_covers_every_method(sample):
    script = (DEPLOY / "precompile").read_text()
    calls = re.findall(r"^train_and_classify\b(?!\()(.*)", script, re.MULTILINE)
    parsed_options = [
        parse_options(["train", str(sample), "-o", "m", *call.split()], {}) for call in calls
    ]
    train = newsdesk.get_command(click.Context(newsdesk), "train")
    methods = next(option.type.choices for option in train.params if option.name == "method")
    assert {options["method"] for options in parsed_options} == set(methods)


@pytest.mark.parametrize("parse_deployment", [parse_compose_options, parse_kubernetes_options])
def test_prometheus_scrapes_the_ports_that_are_served(parse_deployment):
    worker, monitor, serve, learn = map(get_port, map(parse_deployment, PODS))
    assert SCRAPES[0]["dns_sd_configs"] == [{"names": ["worker"], "type": "A", "port": worker}]
    assert SCRAPES[1]["static_configs"] == [{"targets": [f"monitor:{monitor}"]}]
    assert SCRAPES[2]["dns_sd_configs"] == [{"names": ["serve"], "type": "A", "port": serve}]
    assert SCRAPES[3]["dns_sd_configs"][0]["port"] == get_port(parse_compose_options("feed"))
    assert SCRAPES[4]["dns_sd_configs"] == [{"names": ["learn"], "type": "A", "port": learn}]
    assert f"EXPOSE {worker} {monitor} {serve}\n" in DOCKERFILE
    assert parse_deployment("monitor")["final"] == "labels.final"


def test_compose_connects_its_services_and_publishes_only_on_loopback():
    services = COMPOSE["services"]
    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for process in ("worker", "monitor", "learn", "feed"):
        assert f"://{parse_compose_options(process)['brokers']}" in listeners
    for process, scrape in ("monitor", SCRAPES[1]), ("serve", SCRAPES[2]):
        options, [secret] = parse_compose_options(process), services[process]["secrets"]
        assert services[process]["ports"][0].endswith(f":{get_port(options)}")
        assert secret in services["prometheus"]["secrets"] and secret in COMPOSE["secrets"]
        token = scrape["authorization"]["credentials_file"]
        assert str(options["token_file"]) == token == f"/run/secrets/{secret}"
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        sources = [volume.split(":")[0] for volume in service.get("volumes", [])]
        assert all((DEPLOY / source).exists() for source in sources if source.startswith("./"))


@pytest.mark.parametrize("process", PODS)
def test_kubernetes_probes_and_serves_the_port_and_mounts_the_files(process):
    options = parse_kubernetes_options(process)
    container = PODS[process]["spec"]["containers"][0]
    service = KUBERNETES["Service", process]["spec"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probed = {
        ports[probe["httpGet"]["port"]] for key, probe in container.items() if key.endswith("Probe")
    }
    assert probed == {service["ports"][0]["port"]} == {get_port(options)}
    assert service["selector"] == PODS[process]["metadata"]["labels"]
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    names = "sasl_password_file", "tls_ca", "token_file", "db", "state"
    files = [container["args"][-1], *map(options.get, names)]
    assert all(is_mounted(file, mounts) for file in files if file)


def test_keda_trigger_matches_the_worker_consumer_group():
    worker = parse_kubernetes_options("worker")
    trigger = KUBERNETES["ScaledObject", "newsdesk-worker"]["spec"]["triggers"][0]["metadata"]
    watched = trigger["bootstrapServers"], trigger["topic"], trigger["consumerGroup"]
    assert watched == (worker["brokers"], worker["input"], worker["group"])
    assert trigger["sasl"] == worker["sasl"].replace("-sha-", "_sha")


@pytest.mark.parametrize("instance", ["run", "worker", "monitor", "learn", "serve"])
def test_systemd_unit_starts_each_command_on_a_project_in_its_state_directory(instance):
    unit = (DEPLOY / "systemd/newsdesk@.service").read_text().replace("%i", instance)
    _, *arguments = shlex.split(re.findall(r"^ExecStart=(.+)", unit, re.MULTILINE)[0])
    assert parse_options(arguments, {})
    assert is_mounted(arguments[-1], ["/var/lib/" + re.findall(r"StateDirectory=(.+)", unit)[0]])


def test_compose_services_share_the_store_and_only_its_writers_can_write():
    mounts = {
        name: volume
        for name, service in COMPOSE["services"].items()
        for volume in service.get("volumes", [])
        if volume.startswith("store:")
    }
    location = parse_compose_options("monitor")["store"]
    assert mounts == dict.fromkeys(["monitor", "learn"], f"store:{location}") | dict.fromkeys(
        ["worker", "serve"], f"store:{location}:ro"
    )
