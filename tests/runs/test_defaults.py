import pytest

import dctjax
from dctjax.runs.config import resolve_run_config
from tests.toys import SetpointTask


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("cncs", True, "state_space", "direct")),
        ({"network": "gru"}, ("cncs", True, "gru", "direct")),
        ({"encoding": "subspace"}, ("snes", None, "elman", "subspace")),
        ({"method": "snes"}, ("snes", None, "elman", "dct")),
        ({"method": dctjax.CNCS(kernel_width=2)}, ("cncs", False, "elman", "dct")),
        ({"task": "heli"}, ("cncs", True, "state_space", "dct")),
        ({"task": "pole", "method": "cncs"}, ("cncs", False, "frnn", "dct")),
    ],
)
def test_default_components(settings, expected):
    config = resolve_run_config(**{"task": SetpointTask()} | settings)
    growth = getattr(config.method, "growth", None)
    assert (config.method.name, growth, config.spec.network.name, config.spec.encoding.name) == expected


@pytest.mark.slow
def test_default_runs_find_the_stateless_optimum_of_a_static_task():
    result = dctjax.run(SetpointTask(noise_size=0.2), network={"neurons": 2}, runs=6)
    # Noise decides between classes of equal fitness, so about a third of all runs keep a state.
    stateless = [run.controller for run in result.runs if run.controller.neurons == 0]
    assert len(stateless) >= 2
    for controller in stateless:  # The optimal push is clip(1 - 2 x), which reaches 0.5 in one step.
        assert controller.coefficients == pytest.approx([-2, 1], abs=0.2)


@pytest.mark.slow
def test_default_run_ends_by_itself_and_resumes_exactly(tmp_path):
    task = SetpointTask(noise_size=0.2)
    settings = {"network": {"neurons": 2}, "report": False}
    result = dctjax.run(task, **settings)
    assert result.best.stopped_by == "converged"

    dctjax.run(task, stop={"restarts": 1}, out=tmp_path, **settings)
    assert dctjax.run(task, out=tmp_path, **settings).metrics == result.metrics
