"""The mesh of devices over which a job is sharded: its selection, and transfers to and from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dctjax.errors import InputError
from dctjax.parallel.compilation import LANE_AXIS, RUN_AXIS, CompilationRequest, PyTree, start_compilation
from dctjax.parallel.host_callbacks import propagate_host_errors
from dctjax.parallel.multihost import connect_mesh

Device = Literal["auto", "cpu", "gpu", "tpu"]

# The cost of synchronizing two devices after each batch, in units of the time of one lane.
_AVX512_SYNCHRONIZATION_COST = 60
_CPU_SYNCHRONIZATION_COST = 30
_ACCELERATOR_SYNCHRONIZATION_COST = 20_000


@dataclass(frozen=True)
class DeviceMesh:
    """A mesh of devices. Runs are split along its first axis, and each run's lanes along its second."""

    mesh: Mesh

    @property
    def platform(self) -> str:
        """The JAX platform: "cpu", "gpu" or "tpu"."""
        return self.mesh.devices.flat[0].platform

    @property
    def lane_shards(self) -> int:
        """The number of devices among which one run's lanes are split."""
        return self.mesh.shape[LANE_AXIS]

    def describe(self) -> str:
        """Return the number and kind of the devices, as in "2 x cpu"."""
        description = f"{self.mesh.size} x {self.mesh.devices.flat[0].device_kind}"
        return (
            description if jax.process_count() == 1 else f"{description} of {jax.process_count()} processes"
        )

    def compile(self, requests: Sequence[CompilationRequest]) -> list[Callable[..., PyTree]]:
        """Return the compiled program of each request. Each compiles while the next is being traced."""
        compilations = [start_compilation(self.mesh, request) for request in requests]
        return [propagate_host_errors(compilation.program.result()) for compilation in compilations]

    def infer_result_shapes(self, request: CompilationRequest) -> PyTree:
        """Start to compile a request, and return the shapes of its result. Its runs are padded."""
        return start_compilation(self.mesh, request).result_shapes

    def replicate_tree(self, tree: PyTree) -> PyTree:
        """Copy `tree` to every device."""
        sharding = NamedSharding(self.mesh, PartitionSpec())
        if jax.process_count() == 1:
            return jax.device_put(tree, sharding)
        return jax.tree.map(lambda leaf: _transfer_array(np.asarray(leaf), sharding), tree)

    def shard_by_run(self, tree: PyTree) -> PyTree:
        """Split host arrays along their first axis, which is zero-padded to a multiple of the shard count."""
        sharding = NamedSharding(self.mesh, PartitionSpec(RUN_AXIS))

        def shard_array(array: np.ndarray) -> jax.Array:
            padding = np.zeros((-len(array) % self.mesh.shape[RUN_AXIS], *array.shape[1:]), array.dtype)
            return _transfer_array(np.concatenate([array, padding]), sharding)

        return jax.tree.map(shard_array, tree)

    def gather_to_host(self, tree: PyTree, run_count: int) -> PyTree:
        """Return the first `run_count` rows of each array as NumPy arrays. Every process must call this."""
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda array: np.array(array)[:run_count], jax.device_get(tree))

    def get_local_shard(self, shards: jax.Array) -> jax.Array:
        """Return this device's row of an array of `lane_shards` rows, inside a program."""
        return shards[jax.lax.axis_index(LANE_AXIS) if self.lane_shards > 1 else 0]

    def gather_shards(self, shard: jax.Array) -> jax.Array:
        """Stack the rows of all devices. Unlike a sum, a gather gives the same bits on any number of them."""
        return jax.lax.all_gather(shard, LANE_AXIS) if self.lane_shards > 1 else shard[None]


def _transfer_array(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Unlike `device_put`, this works across processes, and it takes a third of the time."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def get_devices(device: Device) -> list[jax.Device]:
    """Return the devices of a platform, or raise `InputError` if there are none."""
    try:
        return jax.devices(None if device == "auto" else device)
    except RuntimeError as error:
        extra = "cuda" if device == "gpu" else device
        raise InputError(
            f"device={device}, but JAX finds none. It needs the {extra} extra: {error}"
        ) from error


def select_mesh(run_count: int, lane_count: int, devices: Sequence[jax.Device] | None = None) -> DeviceMesh:
    """Return the fastest mesh for `run_count` runs that each evaluate `lane_count` lanes at a time."""
    devices = devices or jax.devices()
    synchronization_cost = _get_synchronization_cost(devices[0])

    def estimate_cost(shape: tuple[int, int]) -> tuple[float, int]:
        """Return the time of a batch and, to break ties, the number of devices."""
        run_shards, lane_shards = shape
        local_lane_count = math.ceil(run_count / run_shards) * lane_count / lane_shards
        return local_lane_count + synchronization_cost * math.log2(lane_shards), run_shards * lane_shards

    shapes = [
        (run_shards, lane_shards)
        for run_shards in range(1, min(run_count, len(devices)) + 1)
        for lane_shards in range(1, len(devices) // run_shards + 1)
        if jax.process_count() == 1 or run_shards * lane_shards == len(devices)  # Every process takes part.
    ]
    shape = min(shapes, key=estimate_cost)
    mesh = Mesh(np.array(devices[: math.prod(shape)]).reshape(shape), (RUN_AXIS, LANE_AXIS))
    connect_mesh(mesh)
    return DeviceMesh(mesh)


def _get_synchronization_cost(device: jax.Device) -> int:
    if device.platform != "cpu":
        return _ACCELERATOR_SYNCHRONIZATION_COST
    extensions = str(np.show_config("dicts").get("SIMD Extensions", {}).get("found"))
    # Several processes must select the same mesh, whatever their CPUs are.
    if "AVX512" in extensions or "X86_V4" in extensions or jax.process_count() > 1:
        return _AVX512_SYNCHRONIZATION_COST
    return _CPU_SYNCHRONIZATION_COST
