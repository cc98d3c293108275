"""Ahead-of-time compilation over a mesh, with a cache for later jobs of the same process."""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dctjax.parallel.program_store import LoweredProgram, find_entry_path, load_or_lower_program
from dctjax.rewriting.threefry import CPU_LOWERING_RULES

PyTree = Any

RUN_AXIS = "runs"
LANE_AXIS = "lanes"

_COMPILER_OPTIONS: dict[str, dict[str, str | int]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,  # 1.5 times as fast with AVX-512, and ignored without it
        "xla_backend_optimization_level": 1,  # compiles twice as fast, and the loops are no slower
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # threads cost more than a tile's step
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # fewer handoffs between threads
    }
}
_MAX_CACHED_PROGRAM_COUNT = 32


class CompilationRequest(NamedTuple):
    """The call `function(*static, shared, per_run)`, in which each device receives its own runs."""

    function: Callable[..., PyTree]
    static: tuple[Hashable, ...]
    shared: PyTree  # replicated on every device
    per_run: PyTree  # split along the first axis, as is the result


class Compilation(NamedTuple):
    """A program that may still be compiling."""

    result_shapes: PyTree
    program: Future[jax.stages.Compiled]


_compilations: dict[Hashable, Compilation] = {}  # least recently used first


class _ProcessState:
    store_directory: Path | None = None


def enable_program_store(directory: Path) -> None:
    """Share lowered programs with later processes. Only a command may: a library's user can patch its code."""
    _ProcessState.store_directory = directory


def jit_outermost(function: Callable[..., PyTree]) -> jax.stages.Wrapped:
    """Like `jax.jit`, with options that shorten compilation. The result cannot be called in another `jit`."""
    return jax.jit(function, compiler_options=_COMPILER_OPTIONS.get(jax.default_backend(), {}))


def call_once(function: Callable[..., PyTree], static: tuple[object, ...], argument: PyTree) -> PyTree:
    """Return `function(*static, argument)`, which runs so briefly that optimizing it would take longer."""
    key = _describe_call(function, static, argument)
    stored = _reuse_stored_program(key, functools.partial(function, *static), (argument,), jax.jit)
    options = _COMPILER_OPTIONS.get(jax.default_backend(), {})
    if options:
        options = options | {"xla_backend_optimization_level": 0}
    return jax.jit(stored, compiler_options=options)(argument)


def trace_program(mesh: Mesh, request: CompilationRequest) -> jax.stages.Traced:
    """Trace a request over the mesh."""
    return _jit_by_run(mesh, _shard_function(mesh, request)).trace(request.shared, request.per_run)


def start_compilation(mesh: Mesh, request: CompilationRequest) -> Compilation:
    """Lower a request and compile it in another thread, unless this process has done so before."""
    arguments = (request.shared, request.per_run)
    key = (mesh, _describe_call(request.function, request.static, arguments))
    compilation = _compilations.pop(key, None)
    if compilation is None or (compilation.program.done() and compilation.program.exception()):
        platform = mesh.devices.flat[0].platform
        jit = functools.partial(_jit_by_run, mesh)
        stored = _reuse_stored_program(key, _shard_function(mesh, request), arguments, jit)
        rules = CPU_LOWERING_RULES if platform == "cpu" else None
        parameters = mlir.LoweringParameters(override_lowering_rules=rules)
        lowered = jit(stored).trace(*arguments).lower(_private_parameters=parameters)
        pool = ThreadPoolExecutor(1)
        compilation = Compilation(
            lowered.out_info, pool.submit(lowered.compile, _COMPILER_OPTIONS.get(platform, {}))
        )
        pool.shutdown(wait=False)  # Ctrl-C does not wait for the compiler.
    _compilations[key] = compilation
    for old_key in list(_compilations)[:-_MAX_CACHED_PROGRAM_COUNT]:
        del _compilations[old_key]
    return compilation


def _shard_function(mesh: Mesh, request: CompilationRequest) -> Callable[..., PyTree]:
    by_run = PartitionSpec(RUN_AXIS)
    function = functools.partial(request.function, *request.static)
    return jax.shard_map(
        function, mesh=mesh, in_specs=(PartitionSpec(), by_run), out_specs=by_run, check_vma=False
    )


def _jit_by_run(mesh: Mesh, function: Callable[..., PyTree]) -> jax.stages.Wrapped:
    return jax.jit(function, out_shardings=NamedSharding(mesh, PartitionSpec(RUN_AXIS)))


def _reuse_stored_program(
    key: object,
    function: Callable[..., PyTree],
    arguments: tuple[PyTree, ...],
    jit: Callable[[Callable[..., PyTree]], jax.stages.Wrapped],
) -> Callable[..., PyTree]:
    """Return an equivalent of `function` that calls its stored program, or `function` if none can be stored."""
    directory = _ProcessState.store_directory
    uses_store = jax.process_count() == 1 and jax.default_backend() == "cpu"  # The others are untested.
    path = find_entry_path(directory, key) if directory and uses_store else None
    if path is None:
        return function
    program = load_or_lower_program(path, lambda: _export_program(function, arguments, jit))

    def call_program(*arguments: PyTree) -> PyTree:
        leaves = program.exported.call(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(program.result_structure, leaves)

    return call_program


def _export_program(
    function: Callable[..., PyTree],
    arguments: tuple[PyTree, ...],
    jit: Callable[[Callable[..., PyTree]], jax.stages.Wrapped],
) -> LoweredProgram:
    """Export the program on leaves, since `jax.export` serializes only registered kinds of pytrees."""
    leaves, structure = jax.tree.flatten(arguments)
    result_structures = []

    def call_on_leaves(*leaves: jax.Array) -> list[jax.Array]:
        result = function(*jax.tree.unflatten(structure, leaves))
        result_structures.append(jax.tree.structure(result))
        return jax.tree.leaves(result)

    export = jax.export.export(jit(call_on_leaves), _override_lowering_rules=CPU_LOWERING_RULES)
    return LoweredProgram(export(*leaves), result_structures[0])


def _describe_call(
    function: Callable[..., PyTree], static: tuple[object, ...], arguments: PyTree
) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    leaf_types = tuple((np.shape(leaf), jax.dtypes.result_type(leaf)) for leaf in leaves)
    return (function, static, structure, leaf_types, jax.dtypes.result_type(float))
