"""All services plus a real Prometheus on deploy/'s configuration, with shortened intervals."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import yaml

from newsdesk.broker.local.kafka import find_free_ports
from newsdesk.models import load
from newsdesk.serving.store import ModelStore
from tests.clusters import build_connection_flags, make_unique_name, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
NEWSDESK = [sys.executable, "-m", "newsdesk.cli"]
TOKEN = "a-token-for-the-tests"


def load_rules(name):
    groups = yaml.safe_load((DEPLOY / "prometheus" / name).read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


class Stack:
    def __init__(self):
        names = ("articles", "labels", "candidate", "corrections", "final")
        self.topics = {name: make_unique_name(name) for name in names}
        names = ("worker", "candidate", "monitor", "serve", "feed", "learn", "prometheus")
        ports = zip(names, find_free_ports(len(names)), strict=True)
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in ports}

    def get(self, process, path, token=None, **parameters):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"http://{self.addresses[process]}{path}"
        return httpx.get(url, params=parameters, headers=headers, trust_env=False, timeout=30)

    def post(self, process, path, content):
        url = f"http://{self.addresses[process]}{path}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return httpx.post(url, content=content, headers=headers, trust_env=False, timeout=30)

    def is_ready(self, process, path="/readyz"):
        try:
            return self.get(process, path).is_success
        except httpx.TransportError:
            return False

    def query(self, expression):
        """Return the current values of the PromQL `expression`, excluding NaN."""
        response = self.get("prometheus", "/api/v1/query", query=expression).json()
        assert response["status"] == "success", (expression, response)
        values = [series["value"][1] for series in response["data"]["result"]]
        return [float(value) for value in values if value != "NaN"]

    def get_firing_alerts(self):
        alerts = self.get("prometheus", "/api/v1/alerts").json()["data"]["alerts"]
        labels = [alert["labels"] for alert in alerts if alert["state"] == "firing"]
        return {
            alert_labels["alertname"]
            for alert_labels in labels
            if alert_labels.get("job") == "newsdesk-worker"
        }


@contextmanager
def run_stack(connection, model_file, directory, feed=None):
    """Yield a `Stack` that is ready and has been scraped once, so every increase is recorded.

    If the URL `feed` is None, only a worker and Prometheus are started.
    """
    stack = Stack()
    topics, addresses = stack.topics, stack.addresses
    (directory / "token").write_text(TOKEN)
    with ExitStack() as processes:

        def start_process(*command):
            process = processes.enter_context(subprocess.Popen(list(map(str, command))))
            processes.callback(process.terminate)

        def start_service(*arguments):
            start_process(*NEWSDESK, *arguments, *build_connection_flags(connection))

        def start_worker(name, output):
            start_service(
                *("worker", "--model", model_file, "--metrics", addresses[name]),
                *("--input", topics["articles"], "--output", output, "--group", output),
                *("--dead-letters", f"{output}.dead"),
            )
            wait_until(lambda: stack.is_ready(name))

        start_worker("worker", topics["labels"])
        jobs = ["worker"]
        if feed:
            jobs += ["monitor", "serve", "feed", "learn"]
            start_worker("candidate", topics["candidate"])
            token = "--token-file", directory / "token"
            start_service(
                *("monitor", "--labels", topics["labels"], "--labels", topics["candidate"]),
                *("--corrections", topics["corrections"], "--final", topics["final"]),
                *("--listen", addresses["monitor"], "--db", directory / "monitor.db", *token),
            )
            start_service(
                *("feed", feed, "--topic", make_unique_name(), "--state", directory),
                *("--metrics", addresses["feed"]),
            )
            start_service(
                *("learn", "--config", _write_project(directory, model_file)),
                *("--final", topics["final"], "--metrics", addresses["learn"]),
            )
            start_process(
                *NEWSDESK, "serve", "--model", model_file, "--listen", addresses["serve"], *token
            )
        config = _write_prometheus_config(directory, {job: addresses[job] for job in jobs})
        start_process(
            *(shutil.which("prometheus"), "--log.level=warn"),
            f"--config.file={config}",
            f"--storage.tsdb.path={directory / 'series'}",
            f"--web.listen-address={addresses['prometheus']}",
        )
        for job in jobs:
            wait_until(lambda job=job: stack.is_ready(job), timeout=120)
        wait_until(lambda: stack.is_ready("prometheus", "/-/ready"))
        wait_until(lambda: stack.query("up") == [1] * len(jobs))
        yield stack


def _write_project(directory, model_file):
    store = ModelStore(directory / "store")
    store.promote("section", store.add_model(load(model_file)), "test")
    (path := directory / "newsdesk.toml").write_text("[facets.section]\n")
    return path


def _write_prometheus_config(directory, addresses):
    configuration = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    configuration["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    scrapes = {scrape["job_name"]: scrape for scrape in configuration["scrape_configs"]}
    configuration["scrape_configs"] = [scrapes[f"newsdesk-{job}"] for job in addresses]
    for scrape, address in zip(configuration["scrape_configs"], addresses.values(), strict=True):
        scrape.pop("dns_sd_configs", None)
        scrape["static_configs"] = [{"targets": [address]}]
        if "authorization" in scrape:
            scrape["authorization"]["credentials_file"] = str(directory / "token")
    for name in configuration["rule_files"]:
        rules = [{key: rule[key] for key in rule if key != "for"} for rule in load_rules(name)]
        (directory / name).write_text(yaml.safe_dump({"groups": [{"name": name, "rules": rules}]}))
    path = directory / "prometheus.yml"
    path.write_text(yaml.safe_dump(configuration))
    return path
