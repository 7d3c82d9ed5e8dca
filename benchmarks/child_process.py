"""Run a function in a child process."""

import multiprocessing
from collections.abc import Callable
from typing import Any


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    # A spawned process would inherit this one's peak memory; a fork server's child does not.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(function, arguments)
