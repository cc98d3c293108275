"""Stores lowered programs on disk, so that a later process need not trace them again.

JAX's persistent cache saves only the compilation, since its key is the lowered program. The key here is
what determines that program: the request, the source of dctjax and the versions of its libraries. A request
that refers to any other code, such as a user's task, has no key and is always traced.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

_VERSIONED_PACKAGES = ("builtins", "dctjax", "optax")


class LoweredProgram(NamedTuple):
    """A program on the leaves of its arguments."""

    exported: jax.export.Exported
    result_structure: jax.tree_util.PyTreeDef


class _UnversionedCodeError(Exception):
    """A value refers to code or state that no version identifies."""


def find_entry_path(directory: Path, key: object) -> Path | None:
    """Return the path of the entry for the in-process cache `key`, or None if it cannot be stored."""
    try:
        description = repr((_describe_value(key), sorted(jax.config.values.items()), _hash_code()))
    except _UnversionedCodeError:
        return None
    return directory / f"lowered-{hashlib.sha256(description.encode()).hexdigest()}-cache"


def load_or_lower_program(path: Path, lower_program: Callable[[], LoweredProgram]) -> LoweredProgram:
    """Return the program of an entry. If it is missing or truncated, write it first."""
    try:
        serialized, result_structure = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        exported, result_structure = lower_program()
        serialized = exported.serialize()
        # Concurrent jobs write the same entry, so each needs a temporary file of its own.
        temporary_path = path.with_name(f"{uuid.uuid4()}-cache")
        with suppress(OSError):  # A full disk costs only time.
            temporary_path.write_bytes(pickle.dumps((serialized, result_structure)))
            temporary_path.replace(path)
    return LoweredProgram(jax.export.deserialize(serialized), result_structure)


@functools.cache
def _hash_code() -> str:
    versions = [importlib.metadata.version(name) for name in ("flax", "jax", "jaxlib", "numpy", "optax")]
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _describe_value(value: object) -> object:
    """Return nested lists of strings that are equal in two processes only if the values are."""
    match value:
        case None | bool() | int() | float() | str() | np.generic() | np.dtype():
            return repr(value)
        case tuple() | list():
            return [_describe_value(type(value)), *map(_describe_value, value)]
        case jax.tree_util.PyTreeDef():
            return [_describe_value(value.node_data()), _describe_value(value.children())]
        case Mesh():
            return [repr(dict(value.shape)), value.devices.flat[0].platform]
        case type() | FunctionType():
            if value.__module__.split(".")[0] in _VERSIONED_PACKAGES and "<" not in value.__qualname__:
                return f"{value.__module__}.{value.__qualname__}"
        case _ if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return [_describe_value(type(value)), *map(_describe_value, fields)]
    raise _UnversionedCodeError
