import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from avalanche_ext import Analytic
from avalanche_ext.core import user_code
from avalanche_ext.core.imports import late_import
from benchmarks_graph import read_graph
from tests.shop import catalogue, chain, export

SCRIPT = """
import importlib, pkgutil
import avalanche, avalanche.training, dill, numpy, torch

def state():
    classes = [avalanche.training.templates.SupervisedTemplate, torch.optim.Adam]
    return (
        torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(),
        torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(), dict(dill.settings),
        [dict(vars(base)) for kind in classes for base in kind.__mro__],
    )

before = state()
import avalanche_ext, benchmarks_graph
from avalanche_ext import Graph2Hyper, HyperGKL
for package in (avalanche_ext, benchmarks_graph):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert state() == before

from avalanche_ext.cli import main
names = "graph2hyper", "gem", "replay", "si"
raise SystemExit(main([
    "run", "digits-graph", "--out", "runs", *(f"--strategy={n}" for n in names),
    "--set", "epochs=3", "pretrain_epochs=1", "hidden=8", "classes_per_task=5",
]))
"""


def test_importing_changes_no_global_state_and_a_run_prints_no_warning(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr


@pytest.mark.parametrize(
    "load", [late_import, lambda name: user_code.load(f"{name}.py:draw")]
)
def test_a_module_that_draws_or_seeds_leaves_the_seeds_draws(
    load, tmp_path, monkeypatch
):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    (tmp_path / "restless.py").write_text(
        "import random, numpy, torch\n"
        "draw = random.random\n"
        "draw(), numpy.random.rand(), torch.manual_seed(7)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "restless", raising=False)
    assert draws(lambda: load("restless")) == draws(lambda: None)


def test_predict_with_an_analytic_model_waits_for_no_slow_library(tmp_path):
    nodes = catalogue("Books", "Toys", noise=1).assign(time=range(60))
    nodes.loc[::4, "label"] = ""
    table = export(tmp_path / "table", nodes, chain(nodes).assign(weight=range(1, 60)))
    graph = read_graph(table)
    (model := Analytic(size=64).fit(graph)).save(tmp_path / "model")
    command = "-m avalanche_ext predict model --data table --out labels.csv"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    found, expected = pd.read_csv(tmp_path / "labels.csv"), model.answers(graph)
    pd.testing.assert_frame_equal(
        found, expected[found.columns], check_dtype=False, atol=1e-3
    )
    imported = {line.split()[-1] for line in done.stderr.splitlines() if line}
    assert (
        "torch" in imported
        and not {"avalanche", "sklearn", "torch_geometric"} & imported
    )
