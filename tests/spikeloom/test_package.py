import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from tests.conftest import ROOT
from tests.tables import SMALL_FLAGS

MAY_IMPORT = {
    "kernels": set(),
    "graphs": set(),
    "conversion": {"graphs"},
    "sim": {"conversion", "graphs"},
    "training": {"sim", "conversion", "graphs"},
    "reporting": {"loihi_runtime", "sim", "conversion", "graphs"},
    "loihi_runtime": {"sim", "conversion", "graphs"},
}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from [node.module] if isinstance(node, ast.ImportFrom) else (alias.name for alias in node.names)


@pytest.mark.parametrize("stage", MAY_IMPORT)
def test_imports_run_one_way(stage):
    names = [name.split(".") for name in imports(stage)]
    assert {name[1] for name in names if name[0] == "spikeloom" and name[1:]} <= {
        stage,
        "base",
        "kernels",
        *MAY_IMPORT[stage],
    }
    assert ("torch" in {name[0] for name in names}) == (stage == "training")


def source_files():
    return [path for folder in ("spikeloom", *MAY_IMPORT) for path in (ROOT / folder).rglob("*.py")]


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
    for folder in "spikeloom", *MAY_IMPORT:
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
