import jax
import numpy as np
import pytest

from dctjax.parallel.compilation import CompilationRequest
from dctjax.parallel.mesh import select_mesh


def draw_bits(size, _, seeds):
    return jax.vmap(lambda seed: jax.random.bits(jax.random.split(jax.random.key(seed))[1], size))(seeds)


@pytest.mark.parametrize("size", [(), (0,), (3, 5), (40, 33)])
def test_compiled_program_has_the_bits_of_jax_and_no_loop(size):
    mesh = select_mesh(3, 1, jax.devices("cpu")[:1])
    seeds = np.uint32([0, 1, 2**32 - 1])
    arguments = ((), mesh.shard_by_run(seeds))
    (program,) = mesh.compile([CompilationRequest(draw_bits, (size,), *arguments)])
    np.testing.assert_array_equal(program(*arguments), draw_bits(size, (), seeds))
    assert " while(" not in program.as_text()
