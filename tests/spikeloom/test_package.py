import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import networkx

from tests.conftest import ROOT
from tests.tables import SMALL_FLAGS

STAGES = "kernels", "graphs", "conversion", "sim", "loihi_runtime", "reporting", "training"
# Each package may import only those on earlier lines.
LAYERS = (
    "base",
    "kernels",
    "graphs",
    "conversion",
    "sim migrations",
    "loihi_runtime tasks",
    "reporting training",
    "runs",
    "searching serving nn extend",
    "commands",
    "",  # the package itself
    "cli",
    "__main__",
)


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "spikeloom" else ("spikeloom", *parts)).removesuffix(".__init__")


def imported_names(tree):
    """Every name that a module imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def import_graph():
    trees = {module_name(path): ast.parse(path.read_text()) for path in source_files()}
    graph = networkx.DiGraph()
    for module, tree in trees.items():
        for name in imported_names(tree):
            graph.add_edge(module, name if name in trees or "." not in name else name.rpartition(".")[0])
    return graph


def package_of(module):
    return ".".join(module.split(".")[1:2])


def test_no_modules_import_each_other_in_a_circle():
    graph = import_graph()
    assert graph.has_edge("spikeloom.commands.training", "spikeloom.training.trainer")  # a late import
    assert [sorted(group) for group in networkx.strongly_connected_components(graph) if len(group) > 1] == []


def test_packages_import_only_those_below_them():
    level = {package: number for number, line in enumerate(LAYERS) for package in line.split(" ")}
    own = [(a, b, package_of(a), package_of(b)) for a, b in import_graph().edges if b.startswith("spikeloom")]
    assert [(a, b) for a, b, upper, lower in own if upper != lower and level[upper] <= level[lower]] == []


def test_storage_does_not_import_training():
    graph = import_graph()
    storage = [module for module in graph if module.startswith(("spikeloom.runs", "spikeloom.migrations"))]
    reached = set().union(*(networkx.descendants(graph, module) for module in storage))
    assert [module for module in reached if module.startswith("spikeloom.training")] == []


def test_of_the_stages_only_training_imports_torch():
    users = {package_of(module) for module, name in import_graph().edges if name.split(".")[0] == "torch"}
    assert users & set(STAGES) == {"training"}


def test_only_the_migrations_know_an_old_format():
    """No other file names an earlier format or a key that only those had, or looks at a stored version."""
    signs = re.compile(
        r"""(?ix) \b(format|version)[ _-]?[1-5]\b(?!\.) | \b(older|earlier|old)\ (format|version|release)
        | \.version\b(?!\() | \[.version.\] | FORMAT_VERSION
        | ["'](conventions|column_positions|dials|fallback|dry_run_fallback)["'] | ==\ ["']simulator["']"""
    )
    found = {
        f"{module_name(path)}: {match[0]}"
        for path in source_files("*.py", "*.html")
        if "migrations" not in path.parts
        for line in path.read_text().splitlines()
        if not line.startswith("from ") and (match := signs.search(line))
    }
    assert found == {  # which write today's version, and refuse a later one
        "spikeloom.base.storage: FORMAT_VERSION",
        'spikeloom.base.storage: ["version"]',
        "spikeloom.serving.journal: FORMAT_VERSION",
        "spikeloom.sim.availability: .version",  # Lava's
        "spikeloom.commands.reporting: FORMAT_VERSION",
    }


def source_files(*patterns):
    folders = [ROOT / folder for folder in ("spikeloom", *STAGES)]
    return [path for folder in folders for pattern in patterns or ["*.py"] for path in folder.rglob(pattern)]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in source_files())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_a_models_own_files_ask_which_model_it_is():
    def asks(node):
        is_question = isinstance(node, ast.Compare | ast.Match) or ast.unparse(node).startswith("isinstance(")
        return is_question and re.search(r"(?i)spikenet|gsat", ast.unparse(node))

    asking = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in source_files()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare | ast.Match | ast.Call) and asks(node)
    ]
    assert asking == []


def loaded_by(program):
    line = [sys.executable, "-c", f"import sys\n{program}\nprint(*sys.modules)"]
    return set(subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())


def test_help_loads_no_heavy_library():
    program = "from spikeloom.cli.app import app\napp(['run', '--help'], standalone_mode=False)"
    assert not loaded_by(program) & {"torch", "lava", "numpy", "numba"}


def test_predict_loads_no_reader_or_compiler_that_it_does_not_use(run, graph_folder):
    program = f"import spikeloom\nspikeloom.predict({str(run)!r}, {str(graph_folder)!r})"
    loaded_by(program)  # which fills the cache of kernels
    assert not loaded_by(program) & {"networkx", "sklearn", "matplotlib", "numba.np.arraymath"}


def test_the_steps_after_training_load_neither_torch_nor_lava(run, graph_folder):
    steps = "".join(f"spikeloom.{verb}({str(run)!r})\n" for verb in ("convert", "simulate", "report"))
    steps += (
        f"spikeloom.deploy({str(run)!r}, dry_run=True, nodes=2)\nspikeloom.predict({str(run)!r}, {str(graph_folder)!r})"
    )
    assert not loaded_by(f"import spikeloom\n{steps}") & {"torch", "lava"}


def test_the_worker_needs_only_what_lava_needs():
    loaded = loaded_by("import spikeloom.sim.worker, spikeloom.sim.drivers, spikeloom.loihi_runtime.driver")
    assert not loaded & {"torch", "numba", "pandas", "pydantic", "rich", "safetensors", "sklearn", "psutil"}


def test_the_wheel_holds_every_source_file(tmp_path):
    expected = set()
    for folder in "spikeloom", *STAGES:
        copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
        names = (path.relative_to(tmp_path).as_posix() for path in copy.rglob("*") if path.is_file())
        expected |= {name if folder == "spikeloom" else f"spikeloom/{name}" for name in names}
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path], check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected


def test_a_second_run_compiles_nothing(run, graph_folder, tmp_path):
    line = [sys.executable, "-m", "spikeloom", "train", graph_folder, "--out", tmp_path / "again", *SMALL_FLAGS]
    messages = subprocess.run(line, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"}, capture_output=True, text=True).stderr
    assert "data loaded from" in messages
    assert "data saved to" not in messages


def test_a_system_without_unix_locks_is_not_told_to_install_them():
    program = "import sys\nsys.modules['fcntl'] = None\nfrom spikeloom.cli import main\nmain()"
    result = subprocess.run([sys.executable, "-c", program, "report", "run"], capture_output=True, text=True)
    assert (result.returncode, "WSL" in result.stderr, "fcntl" in result.stderr) == (3, True, False)
