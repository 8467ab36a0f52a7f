"""Runs the examples in the docs, on made-up data and with their time budgets cut down."""

import json
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from edgenas.architecture.blocks import BLOCKS
from edgenas.cli.main import cli
from edgenas.tasks.metrics import METRICS
from tests.hardware.sshd import sshd  # noqa: F401
from tests.samples import machines, stripes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def shortened(words):
    if "--time" not in words:
        return words
    at = words.index("--time")
    # These runs are too short to say anything about what int8 costs.
    brief = (
        ["--time", "6s"]
        if "calibrate" in words
        else ["--trials", "2", "--epochs", "2", "--max-int8-drop", "100"]
    )
    return [*words[:at], *brief, *words[at + 2 :]]


def run_page(page, remote=""):
    ran = 0
    for language, text in examples(page):
        if language == "toml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "python":
            exec(text, {"__name__": "example"})
            ran += 1
        for line in re.findall(r"(?:^|/)edgenas ([^>#\n]*)", text, re.M) if language == "sh" else []:
            cli(shortened(shlex.split(line.replace("ssh://pi@raspberrypi", remote))), standalone_mode=False)
            ran += 1
    return ran


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/extending.md", "docs/papers.md", "docs/reference.md", "docs/workflows.md"]
)
def test_examples(page):
    with patch.dict(BLOCKS), patch.dict(METRICS), patch.dict("edgenas.strategies.registry._strategies"):
        assert run_page(page) and list(Path().rglob("model.onnx"))


def test_walkthroughs(sshd):  # noqa: F811
    stripes(Path("photos"), count=15, side=24)
    table = machines(600)
    table[:-200].to_csv("machines.csv", index=False)
    table[:-100].to_csv("june.csv", index=False)
    table[-100:].to_csv("july.csv", index=False)
    steps = np.arange(12_000)
    wrist = pd.DataFrame(np.random.default_rng(0).normal(size=(len(steps), 3)), columns=["x", "y", "z"])
    wrist.assign(activity=np.where(steps // 500 % 2, "walk", "sit"), subject=steps // 2000).to_csv(
        "wrist.csv", index=False
    )
    assert run_page("docs/walkthroughs.md", sshd.url) == 15
    assert json.loads(Path("pi-offline/result.json").read_text())["latency_source"] == "estimated"


def test_the_notebook(capsys):
    cells = json.loads((ROOT / "docs" / "colab.ipynb").read_text())["cells"]
    for cell in cells:
        if cell["source"][0].startswith("%%script"):
            exec("".join(cell["source"][1:]).replace('time="1m"', "trials=2, epochs=1"), {})
    assert "on the test rows" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
