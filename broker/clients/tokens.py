"""Tokens for SASL/OAUTHBEARER: from an OIDC issuer by client credentials, or signed for MSK."""

import functools
import logging
import ssl
import threading
import time
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from ..client import CONNECT_TIMEOUT_SECONDS
from ..connection import Connection
from ..errors import BrokerError, BrokerUnavailableError

log = logging.getLogger(__name__)

_DEFAULT_LIFETIME_SECONDS = 60
"""The lifetime of a token whose issuer omits `expires_in`."""
_RETRY_DELAY_SECONDS = 1


class Token(NamedTuple):
    value: str
    expiry_time: float
    """Seconds since the Unix epoch."""


class TokenCache:
    """Renews a token at half its lifetime. If renewal fails, the token is used until it expires."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._token = Token("", 0)
        self._renewal_time = 0.0

    def get_token(self) -> Token:
        """Raise `BrokerUnavailableError` in an outage, and `BrokerError` on a rejection."""
        with self._lock:
            if (now := time.time()) >= self._renewal_time:
                fetch_token = (
                    _request_oauth_token
                    if self._connection.sasl == "oauthbearer"
                    else _sign_msk_token
                )
                try:
                    self._token = fetch_token(self._connection)
                    self._renewal_time = (now + self._token.expiry_time) / 2
                except BrokerError as error:
                    if time.time() >= self._token.expiry_time:
                        raise
                    log.warning("%s; the last token is still valid", error)
                    self._renewal_time = min(
                        time.time() + _RETRY_DELAY_SECONDS, self._token.expiry_time
                    )
            return self._token


@functools.cache
def get_token_cache(connection: Connection) -> TokenCache | None:
    """Return the cache that all clients in the process share, or None without OAUTHBEARER."""
    return TokenCache(connection) if connection.sasl_mechanism == "OAUTHBEARER" else None


def _request_oauth_token(connection: Connection) -> Token:
    """Request a token with the client credentials grant of RFC 6749, section 4.4."""
    import httpx

    url, error_prefix = connection.sasl_token_url or "", "cannot get a token from"
    ssl_context = ssl.create_default_context()
    ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if connection.tls_ca:
        ssl_context.load_verify_locations(connection.tls_ca)
    credentials = (
        quote_plus(connection.sasl_user or ""),
        quote_plus(connection.sasl_password or ""),
    )
    form = {"grant_type": "client_credentials"}
    if connection.sasl_scope:
        form["scope"] = connection.sasl_scope
    request_time = time.time()
    try:
        response = httpx.post(
            url, data=form, auth=credentials, verify=ssl_context, timeout=CONNECT_TIMEOUT_SECONDS
        )
    except httpx.HTTPError as error:
        error_class = BrokerError if "CERTIFICATE" in str(error) else BrokerUnavailableError
        raise error_class(f"{error_prefix} {url}: {error}") from None
    if not response.is_success:
        error_class = (
            BrokerUnavailableError
            if response.is_server_error or response.status_code == 429
            else BrokerError
        )
        raise error_class(
            f"{error_prefix} {url}: HTTP {response.status_code} {response.text[:200]}"
        )
    try:
        grant = response.json()
        return Token(
            grant["access_token"],
            request_time + float(grant.get("expires_in", _DEFAULT_LIFETIME_SECONDS)),
        )
    except ValueError, KeyError, TypeError:
        raise BrokerError(f"{error_prefix} {url}: the response has no access_token") from None


@functools.cache
def _get_aws_credential_provider(_: Connection) -> Any:
    """MSK refuses to re-authenticate as another principal, which includes a role's session name.

    botocore generates that name once per session, and keeps it when it refreshes the credentials.
    """
    from botocore.credentials import CredentialProvider
    from botocore.session import Session

    provider: Any = CredentialProvider()
    provider.load = Session().get_credentials
    return provider


def _sign_msk_token(connection: Connection) -> Token:
    """Sign a token locally, with credentials from the AWS default provider chain."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        from botocore import exceptions
    except ModuleNotFoundError:
        raise BrokerError("--sasl aws-msk-iam needs: pip install 'newsdesk[msk]'") from None
    error_prefix = "cannot sign a token for Amazon MSK"
    try:
        value, expires_ms = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            connection.aws_region, _get_aws_credential_provider(connection)
        )
    except AttributeError:  # The signer raises this if there are no credentials.
        raise BrokerError(f"{error_prefix}: no AWS credentials were found") from None
    except (exceptions.ConnectionError, exceptions.CredentialRetrievalError) as error:
        raise BrokerUnavailableError(f"{error_prefix}: {error}") from None
    except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
        raise BrokerError(f"{error_prefix}: {error}") from None
    return Token(value, expires_ms / 1000)
