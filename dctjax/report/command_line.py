"""Reconstructs the command that repeats a stored job under the current defaults."""

import contextlib
import dataclasses
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from dctjax.controller.registry import COMPONENT_CLASSES, serialize_component
from dctjax.controller.serialization import load
from dctjax.custom_tasks.fields import to_json_value
from dctjax.encoding.base import TruncatableEncoding
from dctjax.errors import InputError
from dctjax.evaluation.policy import GIVEN_FROM_PYTHON
from dctjax.file_io import JSONObject
from dctjax.networks.flax_adapter import FlaxNetwork
from dctjax.report.override_syntax import format_override
from dctjax.runs.config import build_search_space, resolve_controller_spec
from dctjax.runs.defaults import Defaults, get_defaults
from dctjax.search.registry import METHOD_CLASSES, resolve_method
from dctjax.settings import flatten_settings
from dctjax.storage.run_files import ORIGINAL_FILE

_DERIVED_SECTIONS = ("source", "input_scaling", "provenance")  # recorded, but not settings
_SECTIONS_IN_CONTROLLER_FILE = ("task", "conditions", "method", "network")  # shrink takes no keys for these
_CONTROLLER_KEYS = ("controller", "initial_controller")  # the job has a copy in ORIGINAL_FILE
_COMMON_DEFAULTS = {"seed": 0, "device": "auto", "conditions.delay": 0}
_PYTHON_OBJECT = re.compile(r"<.*>")  # how `to_json_value` records one


class Command(NamedTuple):
    """A shell command, or None if there is none, and what limits the reproduction of the job."""

    text: str | None
    caveats: list[str]


def reconstruct_command(config: JSONObject, directory: Path) -> Command:
    """Return the command of the job that `config` describes and `directory` stores.

    A setting is omitted only if the current default equals its stored value.
    """
    if config.get("network", {}).get("name") == FlaxNetwork.name:
        return Command(None, ["The network is a Flax module, so only Python can repeat this job."])
    if config["method"].get("optimizer") is not None:
        return Command(None, ["method.optimizer is a Python object, so only Python can repeat this job."])
    if "method" in config["provenance"].get("fingerprints", {}):
        return Command(None, ["The method holds Python objects, so only Python can repeat this job."])

    command_name = config["provenance"]["command"]
    arguments = ["python", "-m", f"dctjax.{command_name}"]
    if "compare" in config:
        arguments.append("experiment=compare")
    if command_name == "shrink":
        settings = _select_shrink_settings(config)
    elif command_name == "distill":
        settings = _select_distill_settings(config)
    else:
        settings = _select_search_settings(_upgrade_search_config(config, directory))
    caveats = _list_caveats(config)
    for key, value in settings.items():
        if key in _CONTROLLER_KEYS:
            arguments.append(format_override(key, str(directory / ORIGINAL_FILE)))
        elif value == GIVEN_FROM_PYTHON:
            caveats.append(f"{key} is a Python object, so the command omits it.")
        elif _contains_python_object(value):
            caveats.append(
                f"{key} is a Python object. The command leaves it at the default of the task's class."
            )
        else:
            arguments.append(format_override(key, value))
    return Command(shlex.join(arguments), caveats)


def _select_shrink_settings(config: JSONObject) -> JSONObject:
    settings = _flatten_sections(config, excluded=_SECTIONS_IN_CONTROLLER_FILE)
    if config["task"].get("source"):
        settings["task.source"] = config["task"]["source"]
    return {key: value for key, value in settings.items() if value != _COMMON_DEFAULTS.get(key)}


def _select_distill_settings(config: JSONObject) -> JSONObject:
    settings = _flatten_sections(config, excluded=("method",))
    ranged_keys = {
        key.replace("conditions.ranges.", "task.") for key in settings if key.startswith("conditions.ranges.")
    }
    return {
        key: value
        for key, value in settings.items()
        if value is not None and value != _COMMON_DEFAULTS.get(key) and key not in ranged_keys
    }


def _select_search_settings(config: JSONObject) -> JSONObject:
    """Return the settings that differ from their defaults. Component names and the width are always kept."""
    task_defaults = _get_stored_defaults(config)
    defaults: JSONObject = dict(_COMMON_DEFAULTS)
    for section, classes in {**COMPONENT_CLASSES, "method": METHOD_CLASSES.values()}.items():
        for cls in classes:
            if cls.name == config[section]["name"]:
                defaults |= flatten_settings({section: _get_field_defaults(cls)})
    defaults |= flatten_settings({"method": task_defaults.settings, "validation": task_defaults.validation})
    defaults["encoding.scaling"] = task_defaults.scaling
    if "compare" not in config:
        defaults["runs"] = 1

    settings = _flatten_sections(config)
    selected = {}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if section == "task":
            # A range replaces the setting. A task's null is a value, and its class may be unknown here.
            is_omitted = f"conditions.ranges.{name}" in settings or (key, value) in defaults.items()
        else:
            is_omitted = value is None or value == defaults.get(key)
        if not is_omitted:
            selected[key] = value
    if "compare" in config:
        del selected["encoding.name"]
    if config["method"]["name"] == "cncs":  # Each schedule has its own defaults.
        selected["method.growth"] = bool(config["method"].get("growth"))
    return selected


def _get_stored_defaults(config: JSONObject) -> Defaults:
    method = config["method"]
    return get_defaults(config["task"]["name"], method["name"], allows_growth=bool(method.get("growth")))


def _upgrade_search_config(config: JSONObject, directory: Path) -> JSONObject:
    """Adapt a configuration that was completed from version 1 of the defaults.

    It may hold settings without effect, which are now rejected, and rely on another default genome length.
    """
    if (config["provenance"].get("defaults_version") or 1) > 1:
        return config
    try:
        stored_spec = load(directory / config["encoding"]["name"] if "compare" in config else directory).spec
    except InputError:  # An unfinished job has no controller file, which describes the task.
        return config
    defaults = _get_stored_defaults(config)
    spec = resolve_controller_spec(stored_spec.task, config["network"], config["encoding"], defaults)
    encoding = dict(config["encoding"])
    if (
        isinstance(spec.encoding, TruncatableEncoding)
        and spec.encoding.coefficients != encoding["coefficients"]
    ):
        encoding["coefficients"] = spec.count_weights()
        spec = spec.replace_size(spec.network.width, spec.encoding, spec.count_weights())

    is_deterministic = stored_spec.deterministic
    method = resolve_method(config["method"])
    space = build_search_space(spec, method.list_widths(spec.min_neurons, spec.network.width))
    with contextlib.suppress(InputError):  # The command then explains why these settings are now rejected.
        method = method.resolve_defaults(space).clear_unused_settings(space, is_deterministic)
    validation = config["validation"]
    if is_deterministic:
        validation = {key: value for key, value in validation.items() if key not in defaults.validation}
    return config | {"method": serialize_component(method), "encoding": encoding, "validation": validation}


def _list_caveats(config: JSONObject) -> list[str]:
    caveats = []
    if config["stop"].get("seconds"):
        caveats.append("stop.seconds makes the result depend on the speed of the machine.")
    provenance = config["provenance"]
    if provenance["command"] == "shrink" and provenance.get("defaults_version") == 1:
        caveats.append(
            "Version 0.1.0 shrank this controller by another default rule, so the choice may differ."
        )
    return caveats


def _flatten_sections(config: JSONObject, excluded: tuple[str, ...] = ()) -> JSONObject:
    excluded += _DERIVED_SECTIONS
    return flatten_settings({key: value for key, value in config.items() if key not in excluded})


def _get_field_defaults(cls: type) -> JSONObject:
    fields = dataclasses.fields(cls)
    return {
        field.name: to_json_value(field.default)
        for field in fields
        if field.default is not dataclasses.MISSING
    }


def _contains_python_object(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_contains_python_object, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_PYTHON_OBJECT.fullmatch(value))
