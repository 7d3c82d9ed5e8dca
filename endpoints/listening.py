"""Listening sockets. An address other than loopback requires an access token."""

import os
import re
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from ..articles.errors import NewsdeskError
from ..broker.connection import split_address

TokenFile = Annotated[Path | None, "Read the access token from here, not NEWSDESK_TOKEN.", "FILE"]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_access_token(address: str, token_file: Path | None, exposed_action: str) -> str | None:
    """Return the token from `token_file` or NEWSDESK_TOKEN, or None if there is none.

    Raise ValueError if it is too short, or if it is missing and `address` is not loopback.
    `exposed_action` completes the error message: "lets other machines ...".
    """
    if token_file:
        token = token_file.read_text("utf-8-sig", "replace").strip()
    else:
        token = os.environ.get("NEWSDESK_TOKEN", "").strip() or None
    if token is None and not is_loopback(split_address("--listen", address)[0]):
        raise ValueError(
            f"--listen {address} lets other machines {exposed_action}: "
            "give an access token in NEWSDESK_TOKEN or --token-file"
        )
    if token is not None and not re.fullmatch(r"[ -~]{16,}", token):
        raise ValueError("the access token must be one line of 16 or more ASCII characters")
    return token


def open_listener(address: str, option: str = "--listen") -> socket.socket:
    host, port = split_address(option, address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise NewsdeskError(
            f"cannot listen on {address}: {error.strerror}; choose another with {option}"
        ) from None
    # Accepted connections inherit this. Without it, delayed ACKs hold a response body for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(address: str, listener: socket.socket) -> str:
    """Return the URL with the bound port, which the system chooses if `address` has port 0."""
    return f"http://{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
