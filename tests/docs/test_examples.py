"""Runs the examples of the pages and the notebooks in one process, so that they compile once.

A page starts in a copy of the demo's folder, with the names of the README's example. Its Python
blocks run, and so do shell blocks that call `bt-jax`. A TOML block must be a valid case, and is
saved if its first line is `# NAME.toml`. `<!-- not run: why -->` above a block exempts it.
"""

import contextlib
import json
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from jax.experimental.compilation_cache import compilation_cache

from bt_jax.case.schema import CaseFile
from bt_jax.cli import demo
from tests.cli.running import run
from tests.docs.pages import NOTEBOOKS, PAGES, README, shrunk, tokens

pytestmark = pytest.mark.examples


def examples(page):
    """Each block's language and text, padded so that an error gives its line in the page."""
    for above, block in pairwise(tokens(page.read_text(encoding="utf-8"))):
        if block.type == "fence" and not re.match(r"<!-- not run: \w", above.content):
            assert block.info in ("python", "toml", "sh"), f"{page.name}: {block.info!r} block"
            if block.info != "sh" or "bt-jax " in block.content:
                yield block.info, "\n" * (block.map[0] + 1) + shrunk(block.content)


def run_python(code, page, names):
    exec(compile(code, page, "exec"), names)


def run_toml(text, page, names):
    CaseFile.parse(text, page.name)
    if named := re.match(r"\s*# (\S+\.toml)\n", text):
        Path(named[1]).write_text(text, encoding="utf-8")


def run_sh(lines, page, names):
    for words in (shlex.split(line, comments=True) for line in lines.splitlines()):
        if words and " ".join(words) != "source .venv/bin/activate && cd demo":
            assert words[0] == "bt-jax", f"{page.name}: cannot run {words}"
            run(*words[1:])


RUNNERS = {"python": run_python, "toml": run_toml, "sh": run_sh}


@pytest.fixture(scope="module", autouse=True)
def hasty_compiler(tmp_path_factory):
    """On so small a wall most of the time goes into compiling, often of the same program."""
    compilation_cache.reset_cache()
    compilation_cache.set_cache_dir(str(tmp_path_factory.mktemp("compiled")))
    with optimising(False):
        yield


@contextlib.contextmanager
def optimising(wanted):
    jax.config.update("jax_disable_most_optimizations", not wanted)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", wanted)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "small.toml").write_text(shrunk(demo._CASE.read_text("utf-8")), "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "_CASE", folder / "small.toml")
        run("demo", "--out", folder)
    return folder


@pytest.fixture(scope="module")
def readme_names():
    names = {}
    run_python(next(code for kind, code in examples(README) if kind == "python"), README, names)
    return names


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda path: path.stem)
def test_a_page_runs(page, demo_folder, readme_names, tmp_path):
    names = {} if page == README else dict(readme_names)
    with contextlib.chdir(shutil.copytree(demo_folder, tmp_path / "demo")):
        for language, text in examples(page):
            RUNNERS[language](text, page, names)


def run_notebook(number, folder):
    """The names that a notebook leaves."""
    path, names = NOTEBOOKS[number - 1], {}
    with contextlib.chdir(folder), plt.rc_context({"backend": "agg"}):
        for index, cell in enumerate(json.loads(path.read_text(encoding="utf-8"))["cells"]):
            if cell["cell_type"] == "code":
                run_python(shrunk("".join(cell["source"])), f"{path.name}, cell {index}", names)
    plt.close("all")
    return names


def test_notebook_1_balances_its_mass(tmp_path):
    assert abs(run_notebook(1, tmp_path)["solution"].mass_balance_error) < 1e-8


def test_notebook_2_trains_three_good_surrogates(tmp_path):
    with optimising(True):  # the network's training does compute
        errors = run_notebook(2, tmp_path)["errors"]
    assert errors.keys() == {"gp", "mlp", "cross"}
    assert max(error.max() for error in errors.values()) < 1e-2


def test_notebook_3_finds_the_truth_and_predicts_a_change_of_catalyst(tmp_path):
    names = run_notebook(3, tmp_path)
    for name, truth in names["truth"].items():
        low, _, high = names["posterior"].quantiles(name)
        assert low < truth < high
        profile = names["fit"].parameters[name].noise_interval
        assert (low, high) == pytest.approx(profile, abs=(high - low) / 5)
    assert names["slips"]["best"] < names["slips"]["worst"] < names["slips"]["none"]


def test_every_notebook_has_its_test():
    assert len(NOTEBOOKS) == 3
