"""`shrink_controller`: validates the settings, and runs shrinking as a job."""

import functools
import os

from dctjax.controller.controller import Controller
from dctjax.controller.registry import serialize_component
from dctjax.controller.serialization import compute_controller_digest
from dctjax.errors import InputError
from dctjax.evaluation.validation import Validation
from dctjax.fixed_point.conversion import Arithmetic
from dctjax.networks.flax_adapter import FlaxNetwork
from dctjax.parallel.mesh import Device, get_devices
from dctjax.provenance.fingerprints import fingerprint_controller, make_provenance
from dctjax.report.job_hook import make_report_hook
from dctjax.runs.config import serialize_task_config
from dctjax.runs.execution import Job, OutputOptions, execute_job
from dctjax.runs.results import Result
from dctjax.runs.stop_criteria import Stop
from dctjax.settings import SettingValues, check_value, resolve_settings, validate_settings
from dctjax.shrink.budget import Effort, resolve_budget
from dctjax.shrink.config import Objective, ShrinkConfig
from dctjax.shrink.runner import ShrinkRunner


def shrink_controller(
    controller: Controller,
    *,
    tolerance: float | None = None,
    max_bits: int | None = None,
    objective: Objective = "bits",
    arithmetic: Arithmetic = "float",
    effort: Effort | None = None,
    stop: Stop | SettingValues | None = None,
    validation: Validation | SettingValues | None = None,
    seed: int = 0,
    device: Device = "auto",
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    checkpoint_seconds: float | None = None,
    report: bool = True,
) -> Result:
    """Find the best controller of each size. `result.front` lists them, and `result.controller` is the choice.

    Args:
        controller: the original.
        tolerance: the fitness that the choice may lose. None: 2% of the original's fitness or of its gain
            over the zero policy, whichever is less. The choice must then also reach any goal that the
            original reaches, and fail no more often.
        max_bits: choose the best controller of at most this size instead, or the smallest if none is.
        objective: what is minimized: the "bits" of the code, or the "operations" of one control step.
        arithmetic: with "fixed", candidates are tuned and scored as their fixed-point C computes.
        effort: "high" spends some 400,000 evaluations, and "low" some 15,000. None: low on a slow task.
        stop: a budget for the search, which otherwise ends by itself. The final selection follows it.
        validation: `evaluations` of each candidate in the search, and `held_out` ones in the final selection.
        seed: the source of the episodes.
        device: as for `run`.
        out: as for `run`.
        progress: as for `run`.
        checkpoint_seconds: as for `run`.
        report: as for `run`.
    """
    options = OutputOptions(
        out=out, progress=progress, checkpoint_seconds=checkpoint_seconds, report=make_report_hook(report)
    )
    config = ShrinkConfig(
        tolerance=tolerance,
        max_bits=max_bits,
        objective=objective,
        arithmetic=arithmetic,
        effort=effort,
        seed=seed,
        device=device,
    )
    config = validate_settings(config, "")
    original = check_value("controller", controller, Controller).load_task()
    stop = resolve_settings(Stop, "stop", stop)
    validation = resolve_settings(Validation, "validation", validation)
    _check_settings(original, config, stop, validation)
    return execute_job(_make_job(original, config, stop, validation), options)


def _check_settings(original: Controller, config: ShrinkConfig, stop: Stop, validation: Validation) -> None:
    if config.tolerance is not None and config.max_bits is not None:
        raise InputError(
            f"got tolerance={config.tolerance} and max_bits={config.max_bits}: give one, not both"
        )
    if config.max_bits is not None and config.objective != "bits":
        raise InputError(f"max_bits={config.max_bits} needs objective=bits, not objective={config.objective}")
    if isinstance(original.spec.network, FlaxNetwork) and (config.objective, config.arithmetic) != (
        "bits",
        "float",
    ):
        raise InputError(
            f"a Flax module needs objective=bits and arithmetic=float, not {config.objective} and {config.arithmetic}"
        )
    if stop.restarts is not None:
        raise InputError(f"stop.restarts={stop.restarts} has no effect on shrinking, which does not restart")
    if stop.fitness is not None:
        raise InputError(f"stop.fitness={stop.fitness} has no effect on shrinking: give tolerance instead")
    if validation.every is not None:
        raise InputError(
            f"validation.every={validation.every} has no effect: shrinking validates at every iteration"
        )
    for name, value in vars(validation).items():
        if value is not None and original.spec.deterministic:
            raise InputError(
                f"validation.{name}={value} has no effect on a deterministic task, which is evaluated once"
            )
    if not original.coefficients.any():
        raise InputError("every coefficient of the controller is zero, so there is nothing to shrink")
    get_devices(config.device)


def _make_job(original: Controller, config: ShrinkConfig, stop: Stop, validation: Validation) -> Job:
    spec = original.spec
    budget = resolve_budget(spec.task, config.effort, validation)
    fingerprints = {"controller": fingerprint_controller(original)}
    return Job(
        title=f"shrinking {original.bits:,} bits on {spec.task.name}",
        config={
            **serialize_task_config(spec),
            "method": {"name": "shrink"},
            "network": serialize_component(spec.network),
            "controller": compute_controller_digest(original),
            **vars(config),
            "stop": dict(vars(stop)),
            "validation": {"evaluations": validation.evaluations, "held_out": validation.held_out},
            "provenance": make_provenance("shrink", spec, fingerprints=fingerprints),
        },
        spec=spec,
        seeds=range(config.seed, config.seed + 1),
        stop=stop,
        create_runner=functools.partial(ShrinkRunner, original, config, budget),
        original=original,
    )
