"""The cache of compiled code never prevents startup, and never returns stale code."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from newsdesk.models.native.cache import hash_sources
from newsdesk.models.native.jit import jit

SCRIPT = """
import sys
import numpy as np
from newsdesk.models.features.unicode import has_unspaced_script
assert not has_unspaced_script(np.zeros(1, np.uint32), np.zeros(1, np.uint8))
is_cached = has_unspaced_script.stats.cache_hits
print("loaded" if is_cached else "compiled", "scipy.linalg" in sys.modules)
"""


def run_script(cache_directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    return subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environment, text=True
    ).split()


@pytest.mark.parametrize(("suffix", "kept_bytes"), [("nbi", 0), ("nbc", 100)])
def test_corrupt_cache_file_is_recompiled_and_replaced(suffix, kept_bytes, tmp_path):
    run_script(tmp_path)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert run_script(tmp_path)[0] == "compiled"
    assert run_script(tmp_path) == ["loaded", "False"]


def test_unwritable_cache_falls_back_to_compiling(tmp_path):
    (tmp_path / "file").touch()  # Even root cannot create a directory inside a file.
    assert run_script(tmp_path / "file" / "cache")[0] == "compiled"


def test_change_in_subpackage_changes_cache_key(tmp_path):
    (tmp_path / "features").mkdir()
    keys = set()
    for size in 30, 40:
        (tmp_path / "features" / "terms.py").write_text(f"@jit\ndef lead(): return {size}\n")
        keys.add(hash_sources(tmp_path))
    assert len(keys) == 2


def test_classify_with_warm_cache_does_not_import_scipy_linalg(model_file):
    script = (
        "import sys; from newsdesk.models import load\n"
        "load(sys.argv[1]).classify(['A late goal']); print('scipy.linalg' in sys.modules)"
    )
    command = [sys.executable, "-c", script, model_file]
    subprocess.check_call(command)
    assert subprocess.check_output(command, text=True).strip() == "False"


def test_compilation_is_announced_once_on_a_terminal(tmp_path):
    controller, terminal = os.openpty()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        subprocess.run([sys.executable, "-c", SCRIPT], env=environment, stderr=terminal, check=True)
    assert os.read(controller, 1000).count(b"Compiling") == 1


def test_other_numba_code_runs_after_a_kernel_has_compiled_its_callees():
    """Both use numba's `np.zeros`, which the kernel compiles without machine code."""

    def sum_zeros(count):
        return np.zeros((count, 2, 2, 2), np.int8).sum() + count

    assert [compile_function(sum_zeros)(3) for compile_function in (jit, numba.njit)] == [3, 3]
