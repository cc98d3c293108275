"""The defaults of each task and method. They fill every setting that a user leaves at None.

A stored run resumes with the version of the defaults that it was started with.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from dctjax.controller.registry import get_task_name
from dctjax.encoding.cosine import DCTScaling
from dctjax.envs.actions import Discrete
from dctjax.envs.base import TaskSpec
from dctjax.settings import SettingValues

DEFAULTS_VERSION = 3
ANY_METHOD = "any"
WARM_START_SIGMA = 0.1  # of CNCS with growth; it scales the relative steps of `warm_start.py`
_GROWTH = "growth"
_MAX_GROWTH_INPUTS = 64  # A larger observation needs the compression of the cosine encoding.
_TUNED_METHODS = (ANY_METHOD, "snes", "cncs", "uns", "random")
_BORROWED_SETTINGS = ("population", "sigma")  # Any other method takes these from SNES, and its budget.


class Defaults(NamedTuple):
    """The defaults of one task and method. The values given here are those of a custom task."""

    method: str = "snes"
    network: str = "elman"
    encoding: str = "dct"
    neurons: int = 8
    states: int | None = None  # replaces `neurons` for the state-space network
    coefficients: int = 2048  # at most
    scaling: DCTScaling = "orthonormal"
    evaluations: int = 200_000  # the budget
    restarts: int = 4  # `stop.restarts`, for CNCS with growth
    compared_evaluations: int = 20_000  # the budget of each run of a comparison of encodings
    validation: Mapping[str, int] = {"evaluations": 50, "held_out": 500}
    settings: Mapping[str, object] = {}  # of the method

    def get_neurons(self, network_name: str) -> int:
        """Return the default of `network.neurons` for a network."""
        return self.states if network_name == "state_space" and self.states is not None else self.neurons


TaskOverrides = Mapping[str, SettingValues]
"""Changes to `Defaults`: those under `ANY_METHOD`, and further ones under each method's name.

Those under `_GROWTH` replace those of CNCS, and make it the default method, wherever it can use growth.
"""


def _make_snes_settings(**settings: float) -> SettingValues:
    return {"learning_rate": 1.5, "smoothing": 1, "mirrored": True, **settings}


def _make_evolution_overrides(snes: SettingValues, fewest_coefficients: int, **cncs: int) -> TaskOverrides:
    return {
        "snes": {"settings": snes},
        "cncs": {"settings": {**snes, "fewest_coefficients": fewest_coefficients}, **cncs},
    }


def _make_uns_paper_overrides(neurons: int, snes: SettingValues, /, **uns: object) -> TaskOverrides:
    return {
        ANY_METHOD: {"method": "uns", "network": "frnn", "neurons": neurons, "scaling": "uns"},
        **_make_evolution_overrides(snes, fewest_coefficients=2, evaluations=500_000),
        "random": {"evaluations": 1_000_000, "settings": {"alpha": 20.0}},
        "uns": {"evaluations": 20_000_000, **uns},
    }


def _make_generic_overrides(population: int, **overrides: object) -> TaskOverrides:
    snes = _make_snes_settings(population=population, sigma=0.3, patience=60, smoothing=20)
    return {
        ANY_METHOD: overrides,
        **_make_evolution_overrides(snes, fewest_coefficients=8),
        "random": {"neurons": 2, "settings": {"alpha": 2.0}},
        "uns": {"neurons": 2, "settings": {"alpha": 3.0}},
    }


_SLOW_TASK_VALIDATION = {"evaluations": 16, "held_out": 64}
_HELICOPTER_SNES = _make_snes_settings(
    population=64, sigma=0.06, learning_rate=1.75, patience=300, smoothing=50
)
_PIXEL_POLE_SNES = _make_snes_settings(population=16, sigma=2.0, patience=40, smoothing=5)
_GYMNASIUM_SNES = _make_snes_settings(population=32, sigma=0.15, patience=150, smoothing=20)
# An argmax ignores the scale of the weights, so decay limits no policy, but it keeps the population diverse.
# With continuous actions it would prevent the high gains of a regulator.
_DISCRETE_WEIGHT_DECAY = 0.03
_POLE_SNES = _make_snes_settings(population=6, sigma=1.2, patience=10)
_TMAZE_SNES = _make_snes_settings(population=8, sigma=2.0, patience=15)
_GROWTH_SETTINGS = {"growth": True, "population": 64, "sigma": 0.03, "learning_rate": 1.5, "mirrored": True}
_GENERIC_OVERRIDES = {
    **_make_generic_overrides(population=64),
    _GROWTH: {
        "network": "state_space",
        "encoding": "direct",
        "evaluations": 3_000_000,
        "settings": {**_GROWTH_SETTINGS, "patience": 96, "fewest_coefficients": 8},
    },
}
_TASK_OVERRIDES: dict[str, TaskOverrides] = {
    "heli": {
        ANY_METHOD: {"method": "cncs", "evaluations": 680_000, "compared_evaluations": 60_000},
        **_make_evolution_overrides(_HELICOPTER_SNES, fewest_coefficients=8),
        _GROWTH: {
            "network": "state_space",
            "neurons": 2,
            "restarts": 1,
            "settings": {
                **_GROWTH_SETTINGS,
                "sigma": 0.1,
                "patience": 48,
                "fewest_coefficients": 52,  # as many as the linear policy has weights
                "generations": 16,
                "evaluations": 32,
                "episodes": 1,
                "tolerance": 0.004,
            },
        },
        "random": {"neurons": 1, "settings": {"alpha": 0.3}},
        "uns": {"neurons": 2, "scaling": "uns", "settings": {"alpha": 0.3}},
    },
    "pole": _make_uns_paper_overrides(1, _POLE_SNES),
    # The paper counts networks of one and two neurons too, which lack outputs for the three moves.
    "tmaze": _make_uns_paper_overrides(3, _TMAZE_SNES, neurons=7, settings={"fewest_neurons": 1}),
    "ball": _make_uns_paper_overrides(2, _POLE_SNES),
    "pixel_pole": {
        ANY_METHOD: {
            "network": "mlp",
            "neurons": 1,
            "coefficients": 250,
            "evaluations": 30_000,
            "compared_evaluations": 5000,
            "validation": _SLOW_TASK_VALIDATION,
        },
        **_make_evolution_overrides(_PIXEL_POLE_SNES, fewest_coefficients=8),
    },
    # An episode takes about a thousand times as long as in JAX, so the network has few weights.
    "gymnasium": _make_generic_overrides(
        population=24, network="state_space", states=1, evaluations=20_000, validation=_SLOW_TASK_VALIDATION
    ),
    "brax": _make_generic_overrides(population=32, evaluations=10_000, validation=_SLOW_TASK_VALIDATION),
    "playground": _make_generic_overrides(
        population=32, evaluations=30_000, validation=_SLOW_TASK_VALIDATION
    ),
}


def get_defaults(
    task: TaskSpec | str,
    method: str = ANY_METHOD,
    version: int = DEFAULTS_VERSION,
    allows_growth: bool = True,
) -> Defaults:
    """Return the defaults of a task, or of the `task.name` of a configuration, under a method.

    `allows_growth` is false if the job's other settings rule out the growth schedule of CNCS.
    """
    if method not in _TUNED_METHODS:
        snes = get_defaults(task, "snes", version)
        return snes._replace(settings={name: snes.settings[name] for name in _BORROWED_SETTINGS})
    is_discrete = not isinstance(task, str) and isinstance(task.actions, Discrete)
    if not isinstance(task, str):
        allows_growth &= math.prod(task.shape) <= _MAX_GROWTH_INPUTS
        # Version 1 gave a custom task the defaults of a built-in task whose `name` it had.
        task = task.name if version == 1 else get_task_name(task)
    overrides = _TASK_OVERRIDES.get(task, _GENERIC_OVERRIDES)
    if task == "gymnasium":
        overrides = {**overrides, "snes": {"settings": _get_gymnasium_settings(version, is_discrete)}}
    if allows_growth and version > 1 and _GROWTH in overrides:
        overrides = {
            **overrides,
            ANY_METHOD: {**overrides[ANY_METHOD], "method": "cncs"},
            "cncs": overrides[_GROWTH],
        }
    return Defaults(**{**overrides[ANY_METHOD], **overrides.get(method, {})})


def _get_gymnasium_settings(version: int, is_discrete: bool) -> SettingValues:
    if version <= 2:
        return {**_GYMNASIUM_SNES, "population": 24}
    return {**_GYMNASIUM_SNES, "weight_decay": _DISCRETE_WEIGHT_DECAY} if is_discrete else _GYMNASIUM_SNES
