"""Package structure: layered imports, no import cycles, and a limit on modules per package."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BASE_PACKAGES = {"articles", "broker", "endpoints"}
ALLOWED_IMPORTS = {
    "articles": set(),
    "broker": set(),
    "models": {"articles"},
    "endpoints": {"articles", "broker"},
    "producer": BASE_PACKAGES,
    "serving": BASE_PACKAGES | {"models"},
    "worker": BASE_PACKAGES | {"models", "serving"},
    "monitor": BASE_PACKAGES | {"models", "serving"},
    "server": BASE_PACKAGES | {"models", "serving"},
    "learner": BASE_PACKAGES | {"models", "serving"},
    "cli": BASE_PACKAGES
    | {"models", "serving", "worker", "producer", "monitor", "server", "learner"},
}
MODULES = [
    path.relative_to(ROOT) for package in ALLOWED_IMPORTS for path in (ROOT / package).rglob("*.py")
]


def parse_imports(module):
    """Return the paths of the internal modules and the names of the libraries `module` imports."""
    internal, libraries = set(), set()
    for node in ast.walk(ast.parse((ROOT / module).read_bytes())):
        if isinstance(node, ast.Import):
            libraries.update(alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            libraries.add(node.module.split(".")[0])
        elif isinstance(node, ast.ImportFrom):
            source = module.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            named = [source / alias.name for alias in node.names]
            internal.update(
                path.parts if (ROOT / source).is_dir() else source.parts for path in named
            )
    return internal, libraries


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_only_lower_layers(package):
    for module in (module for module in MODULES if module.parts[0] == package):
        internal, libraries = parse_imports(module)
        assert {parts[0] for parts in internal} <= ALLOWED_IMPORTS[package] | {package}, module
        assert "newsdesk" not in libraries, module
        if package != "broker":
            assert not libraries & {"kafka", "confluent_kafka"}, module
        if package == "models":
            assert not libraries & {"prometheus_client", "pickle"}, module


def test_modules_and_sub_packages_have_no_import_cycles():
    dependencies = defaultdict(set)
    for module in MODULES:
        source = module.with_suffix("").parts
        for target in parse_imports(module)[0]:
            depth = next(length for length in count(1) if source[:length] != target[:length])
            dependencies["/".join(source[:depth])].add("/".join(target[:depth]))
    order = list(graphlib.TopologicalSorter(dependencies).static_order())  # Raises on a cycle.
    assert order.index("models/features") < order.index("models/training")


def test_only_the_commands_package_has_more_than_twelve_modules():
    sizes = Counter(module.parent for module in MODULES if not module.name.startswith("__"))
    assert {package for package, size in sizes.items() if size > 12} == {Path("cli/commands")}


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"benchmarks", "tests"}
    assert packages == set(ALLOWED_IMPORTS)
    assert listed["package-dir"] == {f"newsdesk.{name}": name for name in packages}
    assert all((ROOT / module).with_name("__init__.py").exists() for module in MODULES)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from newsdesk.cli.main import COMMANDS, newsdesk\n"
        "for name in COMMANDS: newsdesk([name, '--help'], standalone_mode=False)\n"
        "sys.exit(sorted({'numpy', 'kafka', 'lxml', 'httpx', 'starlette'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
