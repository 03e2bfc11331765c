"""Runs the examples of docs/dask.md on a cluster."""

from tests.conftest import ROOT
from tests.test_guides import EXAMPLE, PAGES


def test_documentation_examples_run(cluster, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    namespace = {"SCHEDULER": cluster.scheduler_address}
    try:
        exec("\n".join(code for code, _ in EXAMPLE.findall(PAGES["docs/dask.md"])), namespace)
    finally:
        namespace["client"].close()
    assert float(capsys.readouterr().out.split()[0]) > 0.95
    assert namespace["search"].best_params_["max_depth"] > 1
