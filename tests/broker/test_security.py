"""Tests against a broker that requires TLS, certificates, passwords and ACLs."""

import os
import socket
import ssl
import subprocess
import time
from base64 import urlsafe_b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from confluent_kafka.admin import (
    AclBinding,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from newsdesk.articles.messages import Parser
from newsdesk.broker.clients.tokens import get_token_cache
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import BrokerError, ShutdownRequestedError
from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.broker.local.kafka import ApacheKafka, find_free_ports
from newsdesk.broker.timing import Deadline
from newsdesk.worker.dead_letters import build_dead_letter
from newsdesk.worker.retry.resend import DeadLetterRetry
from tests.broker.copying import publish_and_wait
from tests.broker.issuer import Issuer
from tests.broker.operators import call_admin_api
from tests.broker.relay import start_coalescing_relay
from tests.clusters import (
    CLIENTS,
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)

PASSWORD = "hush-7Qx2"


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


def create_certificate(directory, name, *options):
    key, cert = directory / f"{name}.key", directory / f"{name}.crt"
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command = ["openssl", "req", "-x509", *curve, "-subj", f"/CN={name}", *options]
    subprocess.run([*command, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert


@pytest.fixture(scope="module")
def secure_kafka(java, tmp_path_factory):
    """The operator uses the plaintext listener. `admin` is a superuser, and `desk` needs ACLs."""
    directory = tmp_path_factory.mktemp("tls")
    ca_key, ca = create_certificate(directory, "ca", "-nodes")
    signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
    broker_files = create_certificate(
        directory, "broker", *signed, "-nodes", "-addext", "subjectAltName=IP:127.0.0.1"
    )
    (directory / "broker.pem").write_text("".join(path.read_text() for path in broker_files))
    key, cert = create_certificate(directory, "admin", *signed, "-passout", f"pass:{PASSWORD}")
    (secret := directory / "secret").write_text(f"{PASSWORD}\n")
    ports = dict(zip(("MUTUAL", "LOGIN", "BARE", "OAUTH"), find_free_ports(4), strict=True))
    modules = "org.apache.kafka.common.security"
    scram = f"{modules}.scram.ScramLoginModule required;"
    issuer, oauth = Issuer(directory, PASSWORD), f"{modules}.oauthbearer.OAuthBearer"
    settings = {
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": f"{oauth}LoginModule required;",
        "listener.name.oauth.oauthbearer.sasl.server.callback.handler.class": (
            f"{oauth}ValidatorCallbackHandler"
        ),
        # A connection then closes when its token expires, unless it re-authenticates.
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 600_000,
        "sasl.oauthbearer.jwks.endpoint.url": f"{issuer.url}/keys",
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": issuer.url,
        "sasl.oauthbearer.clock.skew.seconds": 0,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,LOGIN:SASL_SSL,BARE:SASL_PLAINTEXT"
            ",OAUTH:SASL_SSL"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": (
            f"{modules}.plain.PlainLoginModule required"
            f' user_admin="{PASSWORD}" user_desk="{PASSWORD}";'
        ),
        "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.bare.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.bare.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=admin",
    }
    listeners = tuple(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}/keys"
    with (
        issuer,
        patch.dict(os.environ, JAVA_TOOL_OPTIONS=allowed),
        ApacheKafka(settings=settings, listeners=listeners) as kafka,
        Cluster(kafka.get_connection("confluent")) as operator,
    ):
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            change = UserScramCredentialUpsertion("admin", info, PASSWORD.encode())
            call_admin_api(kafka.address, "alter_user_scram_credentials", [change])
        login = {"sasl": "plain", "sasl_user": "admin", "sasl_password_file": secret}
        yield SimpleNamespace(
            operator=operator,
            issuer=issuer,
            oauth=Connection(
                f"127.0.0.1:{ports['OAUTH']}",
                tls_ca=ca,
                sasl_token_url=f"{issuer.url}/token",
                sasl_scope="kafka",
                sasl_extension=("logicalCluster=news",),
                **login | {"sasl": "oauthbearer"},
            ),
            login=Connection(f"127.0.0.1:{ports['LOGIN']}", tls_ca=ca, **login),
            bare=Connection(f"127.0.0.1:{ports['BARE']}", tls=False, **login),
            mutual=Connection(
                f"127.0.0.1:{ports['MUTUAL']}", tls_ca=ca, tls_cert=cert, tls_key=key
            ),
        )
        issuer.shutdown()


def run_round_trip(connection):
    with Cluster(connection) as cluster:
        send_messages(cluster, topic := make_unique_name(), [b"news"])
        return [message.value for message in read_messages(cluster, topic)]


@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-256", "scram-sha-512"])
def test_sasl_login_succeeds(secure_kafka, client, mechanism):
    assert run_round_trip(replace(secure_kafka.login, client=client, sasl=mechanism)) == [b"news"]


def test_plain_ca_certificate_is_accepted_despite_strict_x509_defaults(
    secure_kafka, client, monkeypatch
):
    def create_strict_context(create=ssl.create_default_context, **options):
        (context := create(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    assert run_round_trip(replace(secure_kafka.login, client=client)) == [b"news"]


def test_oauth_login_succeeds_and_rejections_report_the_cause(secure_kafka, client, monkeypatch):
    connection = replace(secure_kafka.oauth, client=client)
    assert run_round_trip(connection) == [b"news"]
    monkeypatch.setenv("NEWSDESK_SASL_PASSWORD", "not-" + PASSWORD)
    for change, cause in [
        ({"sasl_password_file": None}, "HTTP 401.*invalid_client"),
        ({"sasl_scope": "another audience"}, "(?i)authentication"),
    ]:
        with pytest.raises(BrokerError, match=cause) as raised:
            Cluster(replace(connection, **change), lambda: True).has_topic("articles")
        assert not isinstance(raised.value, ShutdownRequestedError)
        assert PASSWORD not in str(raised.value)


@pytest.mark.heavy
def test_token_renewal_survives_an_issuer_outage(secure_kafka, monkeypatch):
    monkeypatch.setattr(secure_kafka.issuer, "lifetime_seconds", 10)
    with ThreadPoolExecutor() as executor:
        list(executor.map(partial(run_past_token_expiry, secure_kafka), CLIENTS))


def run_past_token_expiry(secure_kafka, client):
    operator, issuer, path = secure_kafka.operator, secure_kafka.issuer, f"/{client}"
    source, target = create_topic(operator, 1), create_topic(operator, 1)
    connection = replace(secure_kafka.oauth, client=client, sasl_token_url=issuer.url + path)
    deadline = Deadline(200)

    def should_stop():
        """Restore the issuer once the client has noticed the outage."""
        if cluster.is_unavailable:
            issuer.failing_paths.discard(path)
        return deadline.is_expired

    with (
        Cluster(connection, should_stop) as cluster,
        GroupConsumer(cluster, source, make_unique_name(), [target]) as consumer,
    ):

        def copy_until(condition):
            while not condition():
                assert not deadline.is_expired
                if batch := consumer.poll(10, 0.1):
                    consumer.publish([(target, None, message.value, ()) for message in batch])

        expiry = get_token_cache(connection).get_token().expiry_time
        copy_until(lambda: time.time() > expiry)
        send_messages(operator, source, [b"renewed"])
        copy_until(lambda: read_messages(operator, target))
        issuer.failing_paths.add(path)
        copy_until(lambda: path not in issuer.failing_paths)
        send_messages(operator, source, [b"back"])
        copy_until(lambda: read_messages(operator, target)[-1].value == b"back")


def test_msk_token_is_signed_with_environment_credentials(
    secure_kafka, client, monkeypatch, tmp_path
):
    """Apache Kafka cannot verify the signature, so its rejection shows that the token arrived."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    fake_settings = {
        "ACCESS_KEY_ID": "MADEUP",
        "SECRET_ACCESS_KEY": PASSWORD,
        "REGION": "eu-west-1",
    }
    fake_settings |= dict.fromkeys(
        ("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "none")
    )
    for name, value in (fake_settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def resolve_loopback(host, *arguments, resolve=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    brokers, ca = secure_kafka.oauth.brokers, secure_kafka.oauth.tls_ca
    connection = Connection(brokers, client, tls_ca=ca, sasl="aws-msk-iam")
    with pytest.raises(BrokerError, match=r"invalid_token|(?i:authentication failed)"):
        Cluster(connection, lambda: True).has_topic("articles")
    token = get_token_cache(connection).get_token()
    signed = urlsafe_b64decode(token.value + "==").decode()
    assert "Action=kafka-cluster%3AConnect" in signed
    assert "X-Amz-Credential=MADEUP" in signed
    assert "%2Feu-west-1%2Fkafka-cluster" in signed
    assert 600 < token.expiry_time - time.time() <= 900


def test_mutual_tls_accepts_an_encrypted_key(secure_kafka, client, monkeypatch):
    connection = replace(secure_kafka.mutual, client=client)
    with pytest.raises(BrokerError, match="key"):
        run_round_trip(connection)
    monkeypatch.setenv("NEWSDESK_TLS_KEY_PASSWORD", PASSWORD)
    assert run_round_trip(connection) == [b"news"]


@pytest.mark.parametrize("problem", ["unknown authority", "other host name", "no certificate"])
def test_rejected_certificate_is_not_retried(secure_kafka, client, problem):
    connection = {
        "unknown authority": replace(secure_kafka.login, tls_ca=None),
        "other host name": replace(
            secure_kafka.login, brokers=secure_kafka.login.brokers.replace("127.0.0.1", "localhost")
        ),
        "no certificate": replace(secure_kafka.mutual, tls_cert=None, tls_key=None),
    }[problem]
    with pytest.raises(BrokerError, match=r"(?i)certificate") as raised:
        Cluster(replace(connection, client=client), should_stop=lambda: True).has_topic("articles")
    assert not isinstance(raised.value, ShutdownRequestedError)


@pytest.mark.parametrize("problem", ["user", "user, no TLS", "mechanism", "certificate"])
def test_rejection_is_reported_when_it_arrives_with_the_disconnect(secure_kafka, client, problem):
    connection, cause = {
        "user": (replace(secure_kafka.login, sasl_user="nobody"), "authentication"),
        "user, no TLS": (
            replace(secure_kafka.bare, sasl="scram-sha-512", sasl_user="nobody"),
            "authentication",
        ),
        "mechanism": (secure_kafka.bare, "mechanism"),
        "certificate": (replace(secure_kafka.mutual, tls_cert=None, tls_key=None), "certificate"),
    }[problem]
    with (
        start_coalescing_relay(connection.brokers) as brokers,
        pytest.raises(BrokerError, match=f"(?i){cause}") as raised,
    ):
        Cluster(replace(connection, brokers=brokers, client=client), lambda: True).has_topic(
            "articles"
        )
    assert not isinstance(raised.value, ShutdownRequestedError)


def test_wrong_password_stops_the_worker_and_is_not_logged(
    secure_kafka, client, newsdesk, model_file, monkeypatch
):
    monkeypatch.setenv("NEWSDESK_SASL_PASSWORD", "not-" + PASSWORD)
    login = ["--sasl=scram-sha-512", "--sasl-user=admin", f"--tls-ca={secure_kafka.login.tls_ca}"]
    connection_flags = [f"--brokers={secure_kafka.login.brokers}", f"--client={client}", *login]
    result = newsdesk(
        "worker",
        "--model",
        model_file,
        f"--metrics=127.0.0.1:{find_free_port()}",
        *connection_flags,
        status=1,
    )
    assert "authentication" in result.stderr.lower()
    assert PASSWORD not in result.stderr


@pytest.mark.parametrize("withheld", [None, "input", "output", "group", "transactions"])
def test_documented_acls_are_necessary_and_sufficient(secure_kafka, client, withheld):
    operator, group = secure_kafka.operator, make_unique_name("group")
    source, target = create_topic(operator, 1), create_topic(operator, 1)
    send_messages(operator, source, [b"news"])
    grants = {
        "input": ("topic", source, "literal", "read"),
        "output": ("topic", target, "literal", "write"),
        "group": ("group", group, "literal", "read"),
        "transactions": ("transactional_id", f"{group}-", "prefixed", "write"),
    }
    bindings = [
        AclBinding(
            *resource, "User:desk", "*", "describe" if name == withheld else operation, "allow"
        )
        for name, (*resource, operation) in grants.items()
    ]
    call_admin_api(operator.connection.brokers, "create_acls", bindings)

    def copy_message():
        with (
            Cluster(
                replace(secure_kafka.login, client=client, sasl_user="desk"), lambda: False
            ) as cluster,
            GroupConsumer(cluster, source, group, [target], exactly_once=True) as consumer,
        ):
            [message] = wait_until(lambda: consumer.poll(10, 0.1), timeout=30)
            assert publish_and_wait(consumer, [(target, None, message.value, ())])
            assert read_messages(cluster, source) == [message], "a reader needs no group ACL"

    if withheld:
        with pytest.raises(BrokerError, match=r"(?i)authoriz"):
            copy_message()
    else:
        copy_message()
    assert operator.get_committed_offsets(group, [(source, 0)]).get((source, 0), 0) == (
        0 if withheld else 1
    )


def test_documented_acls_allow_retrying_dead_letters(secure_kafka, client):
    operator = secure_kafka.operator
    source, dead_letter_topic = create_topic(operator, 1), create_topic(operator, 1)
    send_messages(operator, source, [(b"story", b"{")])
    send_messages(
        operator,
        dead_letter_topic,
        [
            build_dead_letter(*read_messages(operator, source), "broken", dead_letter_topic, 2000)[
                1:
            ]
        ],
    )
    grants = [
        ("topic", dead_letter_topic, "literal", "read"),
        ("transactional_id", "newsdesk.retry.", "prefixed", "write"),
        *(("topic", source, "literal", operation) for operation in ("read", "write")),
        *(
            ("topic", f"{dead_letter_topic}.retried", "literal", operation)
            for operation in ("create", "read", "write")
        ),
    ]
    bindings = [
        AclBinding(*resource, "User:desk", "*", operation, "allow")
        for *resource, operation in grants
    ]
    call_admin_api(operator.connection.brokers, "create_acls", bindings)
    with Cluster(replace(secure_kafka.login, client=client, sasl_user="desk")) as cluster:
        assert DeadLetterRetry(cluster, dead_letter_topic, Parser(), "keep").run() == {"retried": 1}
