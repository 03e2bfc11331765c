"""Runs the manual's examples, checks their documented results, and checks its links."""

import pkgutil
import re
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import hedgerow
from tests.conftest import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
}
TESTED_ELSEWHERE = {"docs/dask.md", "docs/extending.md", "docs/mlflow.md", "docs/spark.md"}
# A text block directly after an example is its expected output.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)

# What each page claims about its examples' variables. Every classifier of a page's X and y must also score well.
CLAIMS = {
    "README.md": lambda page: page.forest.oob_score_ > 0.95,
    "README.zh-CN.md": lambda page: page.forest.oob_score_ > 0.95,
    "docs/boosting.md": lambda page: (
        np.array_equal(page.again.predict(page.X), page.model.predict(page.X))
        and page.cautious.predict(page.X)[page.is_chinstrap].all()
    ),
    "docs/derived-features.md": lambda page: "weekday(date) in {Sat, Sun}" in hedgerow.export.to_text(page.tree),
    "docs/ensembles.md": lambda page: 0.8 < page.new_mass.between(page.low, page.high).mean() < 0.97,
    "docs/explaining.md": lambda page: np.allclose(
        page.result.base_values + page.result.values.sum(axis=1), page.forest.predict_proba(page.X_new)
    ),
    "docs/export.md": lambda page: (
        list(page.result.sort_values("id").prediction) == list(page.prediction) == list(page.model.predict(page.X))
    ),
    "docs/importing.md": lambda page: np.allclose(page.model.predict_proba(page.X), page.source.predict_proba(page.X)),
    "docs/interactions.md": lambda page: np.allclose(
        page.result.values.sum(axis=2), hedgerow.explain.shap_values(page.model, page.X).values
    ),
    "docs/partial-dependence.md": lambda page: np.allclose(page.curves.individual.mean(axis=0), page.curves.average),
    "docs/linear.md": lambda page: page.lasso.score(page.others, page.mass) > 0.8 and not page.path.coefs[0].any(),
    "docs/model-files.md": lambda page: np.array_equal(page.loaded.predict(page.X), page.model.predict(page.X)),
    "docs/objectives.md": lambda page: (
        np.allclose(page.pricing.predict(page.policies), page.annual_premium * page.policies.years)
        and page.cautious.predict(page.policies).mean() > 1.5 * page.cost.mean()
        and any(trial.state.name == "PRUNED" for trial in page.study.trials)
        and 0.85 < page.price[1500:].between(page.low, page.high).mean() < 0.95
        and (page.p05 <= page.median).all()
    ),
    "docs/pruning.md": lambda page: page.validated.get_n_leaves() < page.full.get_n_leaves(),
    "docs/svm.md": lambda page: page.search.best_score_ > 0.95 and len(page.model.margin_width_) == 3,
}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def find_classifiers(variables):
    """Return the fitted classifiers among a page's `variables` whose classes are the labels of its `y`, by name."""
    labels = set(np.asarray(variables.get("y", [])))
    candidates = {name: getattr(value, "best_model", value) for name, value in variables.items()}
    return {
        name: value
        for name, value in candidates.items()
        if not isinstance(value, type) and hasattr(value, "classes_") and set(value.classes_) == labels
    }


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "name", [name for name in PAGES if name not in TESTED_ELSEWHERE and "```python" in PAGES[name]]
)
def test_the_examples_give_the_documented_results(name, capsys):
    if "import onnxruntime" in PAGES[name]:
        pytest.importorskip("onnxruntime")
    variables = {}
    examples = EXAMPLE.findall(PAGES[name])
    for example_number, (code, expected_output) in enumerate(examples, 1):
        exec(compile(code, f"{name}, example {example_number}", "exec"), variables)
        actual_output = capsys.readouterr().out
        assert not expected_output or actual_output.strip() == expected_output.strip()

    classifiers = find_classifiers(variables)
    for variable, model in classifiers.items():
        assert model.score(variables["X"], variables["y"]) > 0.85, variable
    if name in CLAIMS:
        assert CLAIMS[name](SimpleNamespace(**variables))
    else:
        has_expected_output = any(expected_output for _, expected_output in examples)
        assert classifiers or has_expected_output, f"{name} needs an entry in CLAIMS, or an expected output."


def test_the_readme_figure_matches_its_script(working_directory):
    def read_svg_texts(root):  # The coordinates depend on the installed fonts.
        return sorted(re.findall(r">([^<]+)</text>", (root / "docs" / "penguins.svg").read_text("utf-8")))

    (working_directory / "docs").mkdir()
    runpy.run_path("examples/readme_figure.py")
    assert read_svg_texts(working_directory) == read_svg_texts(ROOT) != []


def strip_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def find_anchors(text):
    headings = re.findall(r"^#+ (.*)", strip_code_blocks(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_the_links_work_in_a_repository_browser(name):
    for relative_path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", strip_code_blocks(PAGES[name])):
        target = (ROOT / name).parent / relative_path if relative_path else ROOT / name
        assert target.exists(), relative_path
        assert not anchor or anchor in find_anchors(target.read_text("utf-8")), f"{relative_path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if name != "README.md" and f"]({name})" not in PAGES["README.md"]] == []


def read_api_pages():
    return "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("docs/api/*.rst")))


def test_the_api_reference_has_every_public_name():
    documented_names = re.findall(r"auto(?:class|exception|function):: (\w+)\n", read_api_pages())
    assert set(documented_names) == set(hedgerow.__all__)


def test_the_api_reference_has_every_public_module():
    documented_modules = re.findall(r"(?:auto|current)module:: hedgerow\.([a-z]\w*)\n", read_api_pages())
    public_modules = {module.name for module in pkgutil.iter_modules(hedgerow.__path__) if module.name[0] != "_"}
    assert set(documented_modules) == public_modules


def test_the_api_reference_displays_no_private_module():
    """Sphinx displays a dotted name as it is written in the directive."""
    assert re.findall(r"auto\w+:: \S*\._\S*", read_api_pages()) == []
