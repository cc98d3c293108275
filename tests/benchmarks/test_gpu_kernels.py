"""The kernel counts of programs compiled for an H100. No GPU is needed, but the CUDA plugin of JAX is."""

from importlib.util import find_spec

import pytest

from benchmarks.gpu_kernels import JOBS, KernelCounts, compile_for_h100, count_kernels

# The counts of docs/speed.md. The limit on other kernels has a margin for changes of the search.
MAX_KERNEL_COUNTS = {
    "heli": KernelCounts(per_step=3, other=155),
    "poles": KernelCounts(per_step=2, other=42),
    "quadrotor": KernelCounts(per_step=2, other=36),
    "servo": KernelCounts(per_step=2, other=30),
}

MODULE = """
%network (x: f32[4]) -> f32[4] {
  ROOT %y = f32[4]{0} tanh(%x)
}
%step (carry: (f32[4])) -> (f32[4]) {
  %x = f32[4]{0} get-tuple-element(%carry), index=0
  %y = f32[4]{0} fusion(%x), kind=kLoop, calls=%network
  %z = f32[4]{0} copy(%y)
  ROOT %result = (f32[4]{0}) tuple(%z)
}
%generation (carry: (f32[4])) -> (f32[4]) {
  %first = (f32[4]{0}) copy(%carry)
  ROOT %last = (f32[4]{0}) while(%first), body=%step, backend_config={"known_trip_count":{"n":"25"}}
}
ENTRY %main (carry: (f32[4])) -> (f32[4]) {
  ROOT %result = (f32[4]{0}) while(%carry), body=%generation
}
"""


def test_step_loop_is_counted_apart_from_other_loops():
    assert count_kernels(MODULE) == KernelCounts(per_step=2, other=1)


def test_unrolled_loop_is_counted_per_step():
    assert count_kernels(MODULE.replace('"25"', '"13"')).per_step == 1


def test_step_loop_of_unknown_length_is_rejected():
    with pytest.raises(ValueError, match="known trip count"):
        count_kernels(MODULE.replace("known_trip_count", "other"))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason="needs jax-cuda13-plugin")
@pytest.mark.parametrize("name", MAX_KERNEL_COUNTS)
def test_kernel_counts_do_not_grow(name):
    counts = count_kernels(compile_for_h100(JOBS[name]))
    assert counts.per_step <= MAX_KERNEL_COUNTS[name].per_step
    assert counts.other <= MAX_KERNEL_COUNTS[name].other
