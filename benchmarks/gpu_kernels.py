"""Compiles search programs for an H100, without a GPU, and counts the kernels that their loops launch.

JAX_PLATFORMS=cpu python -m benchmarks.gpu_kernels [JOB ...]

It needs nvidia-cuda-nvcc, and jax-cuda13-plugin and jax-cuda13-pjrt in the version of JAX.
"""

import contextlib
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

import dctjax
from benchmarks.cases import QUADROTOR, SERVO
from dctjax.parallel.compilation import CompilationRequest, trace_program
from dctjax.parallel.mesh import DeviceMesh
from dctjax.rollout.device_profile import ACCELERATOR_PROFILE

_SNES_SETTINGS = {
    "method": {"name": "snes", "population": 64},
    "network": {"name": "elman", "neurons": 4},
    "encoding": "direct",
}
JOBS: dict[str, dict[str, Any]] = {
    "heli": {"task": "heli"},
    "poles": {"task": {"name": "pole", "poles": 2}},
    "servo": {"task": SERVO, **_SNES_SETTINGS},
    "quadrotor": {"task": QUADROTOR, **_SNES_SETTINGS},
}

_H100_TARGET_CONFIG = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  l2_cache_size: 52428800  memory_bandwidth: 3352320000000  device_memory_size: 84942979072
}
"""
# These shorten code generation, which comes after the kernels are chosen.
_COMPILER_OPTIONS = {"xla_gpu_disable_gpuasm_optimizations": True, "xla_llvm_disable_expensive_passes": True}
_OPCODES_WITHOUT_KERNEL = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "while",
    "fusion-done",
}


class KernelCounts(NamedTuple):
    """Kernel launches, copies included."""

    per_step: float  # in the innermost loop of an episode, for each of its one or two steps
    other: int  # in one iteration of each other loop: a generation, a chunk, a block


class _CompilationFinished(Exception):
    """Aborts a job once its search program is compiled."""


def compile_for_h100(settings: dict[str, Any]) -> str:
    """Return the optimized HLO of the search program of `dctjax.run(**settings)`."""
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=_H100_TARGET_CONFIG, topology="1x1x1"
    )
    texts = []

    def compile_first_request(mesh: DeviceMesh, requests: Sequence[CompilationRequest]) -> None:
        request = requests[0]
        shared, per_run = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.typeof(leaf).dtype),
            (request.shared, request.per_run),
        )
        gpu_mesh = Mesh(np.reshape(topology.devices, (1, 1)), mesh.mesh.axis_names)
        traced = trace_program(gpu_mesh, request._replace(shared=shared, per_run=per_run))
        texts.append(traced.lower().compile(_COMPILER_OPTIONS).as_text())
        raise _CompilationFinished

    with (
        mock.patch.object(jax, "devices", return_value=jax.devices()[:1]),
        mock.patch.object(DeviceMesh, "platform", "gpu"),
        mock.patch.object(
            DeviceMesh,
            "infer_result_shapes",
            lambda mesh, request: trace_program(mesh.mesh, request).out_info,
        ),
        mock.patch.object(DeviceMesh, "compile", compile_first_request),
        contextlib.suppress(_CompilationFinished),
    ):
        dctjax.run(**settings)
    return texts[0]


def count_kernels(hlo_text: str) -> KernelCounts:
    """Count the kernels in the loop bodies of an optimized module.

    Raises:
        ValueError: if no step loop has a known trip count. Such a loop would wait for the host in every step.
    """
    computations = dict(
        re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", hlo_text, re.DOTALL | re.MULTILINE)
    )
    step_counts = []
    other_count = 0
    for instruction in re.findall(r"^.* while\(.*$", hlo_text, re.MULTILINE):
        body = computations[re.findall(r"body=%([\w.\-]+)", instruction)[0]]
        opcodes = re.findall(r"^.*? = .*?[\]})] ([a-z\-]+)\(", body, re.MULTILINE)
        kernel_count = sum(opcode not in _OPCODES_WITHOUT_KERNEL for opcode in opcodes)
        trip_count = re.search(r"known_trip_count\W+n\W+(\d+)", instruction)
        if "while" not in opcodes and trip_count:
            # A block has more than half of the maximum length, so a shorter loop is unrolled.
            step_counts.append(kernel_count / (ACCELERATOR_PROFILE.max_block_length // int(trip_count[1])))
        else:
            other_count += kernel_count
    if not step_counts:
        raise ValueError("no innermost loop has a known trip count; expected the step loop")
    return KernelCounts(per_step=max(step_counts), other=other_count)


if __name__ == "__main__":
    for job_name in sys.argv[1:] or JOBS:
        print(job_name, count_kernels(compile_for_h100(JOBS[job_name])), flush=True)
