import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from newsdesk.broker.clients.partitioning import compute_partition
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection, split_address
from newsdesk.broker.errors import BrokerError
from tests.clusters import CLIENTS, find_free_port


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"brokers": "kafka"}, "HOST:PORT"),
        ({"brokers": "a:1,,b:2"}, "HOST:PORT"),
        ({"brokers": "http://kafka:9092"}, "HOST:PORT"),
        ({"brokers": "kafka:99999"}, "HOST:PORT"),
        ({"sasl": "plain", "sasl_user": "desk"}, "NEWSDESK_SASL_PASSWORD"),
        ({"sasl_user": "desk"}, "needs --sasl"),
        ({"sasl_scope": "kafka"}, "needs --sasl oauthbearer"),
        ({"sasl": "aws-msk-iam", "sasl_user": "desk"}, "not a user"),
        ({"client_option": ("linger.ms",)}, "NAME=VALUE"),
        ({"client_option": ("enable_auto_commit=true",)}, "cannot set enable.auto.commit"),
        ({"client_option": ("acks=0",)}, "cannot set acks"),
    ],
)
def test_invalid_settings_raise_with_the_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Connection(**settings)


def test_token_url_must_use_https(monkeypatch):
    monkeypatch.setenv("NEWSDESK_SASL_PASSWORD", "hush")
    for url in (None, "issuer.example/token", "http://issuer.example/token"):
        with pytest.raises(ValueError, match="https://"):
            Connection(sasl="oauthbearer", sasl_user="desk", sasl_token_url=url)


def test_msk_region_is_parsed_from_the_broker_host(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    for service in ("kafka", "kafka-serverless"):
        brokers = f"b-1.news.c2.{service}.eu-west-1.amazonaws.com:9098"
        assert Connection(brokers, sasl="aws-msk-iam").aws_region == "eu-west-1"


def test_confluent_is_the_default_client_if_installed():
    assert Connection().client == "confluent"


def test_split_address_strips_ipv6_brackets():
    assert split_address("--metrics", "[::1]:9108") == ("::1", 9108)


def test_sasl_enables_tls_unless_it_is_disabled(tmp_path):
    (secret := tmp_path / "secret").write_bytes(b"\xef\xbb\xbfpass word \r\n")
    login = {"sasl": "plain", "sasl_user": "desk", "sasl_password_file": secret}
    assert Connection(**login).protocol == "SASL_SSL"
    assert Connection(**login, tls=False).protocol == "SASL_PLAINTEXT"
    assert Connection(**login).sasl_password == "pass word "


@pytest.mark.parametrize("client", CLIENTS)
def test_unknown_client_option_error_omits_the_value(client):
    connection = Connection(
        f"127.0.0.1:{find_free_port()}", client, client_option=("no.such=hush",)
    )
    with pytest.raises(BrokerError, match=r"no\.such") as raised:
        Cluster(connection).has_topic("articles")
    assert "hush" not in str(raised.value) + repr(connection)


@given(st.binary(max_size=70), st.integers(1, 2**31))
def test_compute_partition_matches_murmur2(key, partitions):
    assert compute_partition(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions
