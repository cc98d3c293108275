import dataclasses

import jax
import numpy as np
import pytest

import dctjax
from dctjax.controller.spec import ControllerSpec
from dctjax.parallel import compilation
from dctjax.parallel.compilation import CompilationRequest
from dctjax.parallel.mesh import select_mesh
from dctjax.parallel.partitioned_config import partition_config
from dctjax.parallel.program_store import find_entry_path
from dctjax.rollout.fitness_function import build_fitness_function
from dctjax.rollout.trajectory import record_trajectory
from dctjax.runs.evolution_runner import _init_states
from dctjax.search.base import SearchSpace
from tests.toys import SetpointTask, make_random_controller


@dataclasses.dataclass(frozen=True)
class CustomElman(dctjax.Elman):
    pass


def get_entry_path(directory, task, network=None, **settings):
    spec = ControllerSpec(task, network or dctjax.Elman(1), dctjax.Direct(), **settings)
    return find_entry_path(directory, jax.tree.structure(build_fitness_function(spec, select_mesh(1, 1))))


def fail_on_trace(*arguments):
    pytest.fail("the program was traced")


def test_key_depends_on_static_settings_only(tmp_path):
    path = get_entry_path(tmp_path, dctjax.Helicopter())
    assert get_entry_path(tmp_path, dctjax.Helicopter(gust_speed=7.0)) == path
    with jax.default_matmul_precision("highest"):
        path_of_other_precision = get_entry_path(tmp_path, dctjax.Helicopter())
    paths = {
        path,
        path_of_other_precision,
        get_entry_path(tmp_path, dctjax.Helicopter(steps=7)),
        get_entry_path(tmp_path, dctjax.Helicopter(), dctjax.Elman(2)),
        get_entry_path(tmp_path, dctjax.Helicopter(), conditions=dctjax.Conditions(delay=1)),
    }
    assert len(paths - {None}) == 5


def test_program_with_user_code_has_no_entry(tmp_path):
    assert get_entry_path(tmp_path, SetpointTask()) is None
    assert get_entry_path(tmp_path, dctjax.Helicopter(), CustomElman(1)) is None
    assert find_entry_path(tmp_path, (lambda: 0,)) is None


def test_stored_program_gives_the_traced_result_without_tracing(tmp_path, monkeypatch):
    def compute_sigma():
        monkeypatch.setattr(compilation, "_compilations", {})
        return np.asarray(mesh.compile([request])[0](request.shared, request.per_run).sigma)

    mesh = select_mesh(2, 1)
    request = CompilationRequest(
        _init_states,
        (SearchSpace(neurons=(1,), lengths=(3,), truncates=False),),
        mesh.replicate_tree(partition_config(dctjax.SNES(sigma=0.25))),
        mesh.shard_by_run(np.arange(2, dtype=np.uint32)),
    )
    expected = compute_sigma()
    monkeypatch.setattr(compilation._ProcessState, "store_directory", tmp_path)
    np.testing.assert_array_equal(compute_sigma(), expected)
    monkeypatch.setattr(compilation, "_shard_function", lambda *_: fail_on_trace)
    np.testing.assert_array_equal(compute_sigma(), expected)


def test_stored_episode_follows_the_weights_of_each_controller(tmp_path, monkeypatch):
    controllers = [
        make_random_controller(dctjax.Pole(steps=5), dctjax.Elman(1), size=size) for size in (0.5, 1)
    ]
    expected = [record_trajectory(controller).actions for controller in controllers]
    monkeypatch.setattr(compilation._ProcessState, "store_directory", tmp_path)
    np.testing.assert_array_equal(
        [record_trajectory(controller).actions for controller in controllers], expected
    )
    assert len(list(tmp_path.iterdir())) == 1
