"""The code in the README, the pages and the examples runs as written."""

import glob
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from avalanche_ext import cli
from avalanche_ext.experiments.plan import plan_runs
from tests import api_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run.*\n)?^```(\w+)\n((?s:.*?))^```", re.M)


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (kind, code) for skip, kind, code in found if kind in languages and not skip
    ]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python", "console")], ids=lambda p: p.name
)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in blocks(page, "python", "console"):
        if language == "python":
            if saved := re.match(r"# (\w+\.py)\n", code):
                Path(saved[1]).write_text(code, encoding="utf-8")
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in re.findall(r"^\$ avalanche-ext (.*)", code, re.M):
            words = [glob.glob(word) or [word] for word in shlex.split(line)]
            assert cli.main(sum(words, [])) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_long_commands_are_valid_and_links_lead_somewhere(page, tmp_path):
    for _, code in blocks(page, "sh"):
        for line in re.findall(
            r"avalanche-ext (run [^;\n]*)", code.replace("\\\n", " ")
        ):
            words = shlex.split(line, comments=True)
            if not any(word.startswith("$") and "/" not in word for word in words):
                given = cli._parser().parse_args(words)
                options = {"settings": given.set, "data": tmp_path, "out": tmp_path}
                assert plan_runs(given.benchmark, given.strategy, **options)
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            slugs = [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ]
            assert anchor in slugs, anchor


@pytest.mark.parametrize(
    "script", sorted((ROOT / "strategies_examples").glob("*.py")), ids=lambda p: p.name
)
def test_an_example_runs_and_prints_its_accuracy(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = []
    if "pretrained" in script.name:
        # Thirty classes of one colour each stand in for CIFAR-100.
        colours = np.random.default_rng(0).integers(
            256, size=(30, 1, 1, 3), dtype=np.uint8
        )
        y = np.arange(210) % 30
        x = colours[y].repeat(8, 1).repeat(8, 2)
        np.savez("colours", x_train=x, y_train=y, x_test=x[:30], y_test=y[:30])
        arguments = ["colours.npz"]
    monkeypatch.setattr("sys.argv", [script.name, *arguments])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(
        r"\b(0\.[89]\d+|1\.00+|([89]\d|100)\.\d%)", capsys.readouterr().out
    )


def test_the_api_reference_matches_the_docstrings():
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.page()
