"""The normalization of a controller's inputs. It is part of the controller, and counts in its bits."""

import math
import reprlib
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.bitstream.mixed_radix import MixedRadixReader, MixedRadixWriter
from dctjax.envs.base import Task, TaskSpec
from dctjax.envs.wrappers import ObservationScalingWrapper
from dctjax.errors import InputError
from dctjax.networks.base import Vector

_MIN_SCALE = 1e-37  # The scale and its reciprocal must be normal float32 values.
_MAX_SCALE = 1e38

# Estimation from the moments of the observations
_MAX_NON_IMAGE_SIZE = 256  # A larger observation with several axes has one scale, to stay smooth.
_MAX_UNATTENUATED_INPUTS = 16  # More inputs are scaled down, so that their sum does not saturate tanh.
_CONSTANT_INPUT_DEVIATION = 1e-6  # relative to the mean
_MAX_ESTIMATED_EXPONENT = 100

# The bit string
_CENTER_STEPS_PER_SCALE = 4
_MAX_CENTER_STEPS = 2**24
_MAX_DECODED_EXPONENT = 200  # Avoids an overflow. `from_values` then rejects the scale.
_FLOAT32_RADIX = 2**32


@dataclass(frozen=True)
class InputScaling:
    """The network receives (observation - center) * (1 / scale).

    `center` and `scale` both have either one value, or one per entry of the flattened observation.
    """

    center: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @classmethod
    def from_values(cls, center: object, scale: object, shape: tuple[int, ...]) -> "InputScaling":
        """Validate scalars or arrays from a task or a file, and round them to float32."""
        centers = _broadcast_values("input_centre", center, shape)
        scales = _broadcast_values("input_scale", scale, shape)
        if not np.isfinite(centers).all():
            raise InputError(f"input_centre must be finite, not {reprlib.repr(center)}")
        if not ((scales > _MIN_SCALE) & (scales < _MAX_SCALE)).all():
            raise InputError(
                f"input_scale must be between {_MIN_SCALE:g} and {_MAX_SCALE:g}, not {reprlib.repr(scale)}"
            )
        if (centers == centers[0]).all() and (scales == scales[0]).all():
            return cls((centers[0].item(),), (scales[0].item(),))
        return cls(tuple(centers.tolist()), tuple(scales.tolist()))

    @classmethod
    def from_task(cls, task: TaskSpec) -> "InputScaling":
        """Return the scaling that `task` specifies."""
        center = 0 if task.input_centre is None else task.input_centre
        return cls.from_values(center, task.input_scale, task.shape)

    @classmethod
    def from_moments(cls, mean: np.ndarray, deviation: np.ndarray) -> "InputScaling":
        """Round the mean and standard deviation of the inputs to values that take few bits.

        Each scale becomes a power of two, and each center a multiple of that power.
        """
        shape = mean.shape
        if mean.ndim > 1 and mean.size > _MAX_NON_IMAGE_SIZE:
            deviation = np.sqrt(np.mean(deviation**2 + mean**2))
            mean = np.zeros(())
        is_constant = deviation <= _CONSTANT_INPUT_DEVIATION * abs(mean)
        magnitude = np.where(is_constant, np.where(mean == 0, 1, abs(mean)), deviation)
        unit = 2.0 ** np.rint(np.log2(magnitude)).clip(-_MAX_ESTIMATED_EXPONENT, _MAX_ESTIMATED_EXPONENT)
        attenuation = 2.0 ** max(0, round(math.log2(math.prod(shape) / _MAX_UNATTENUATED_INPUTS) / 2))
        center = np.where(is_constant, 0, np.rint(mean / unit) * unit)
        return cls.from_values(center, unit * attenuation, shape)

    @property
    def is_identity(self) -> bool:
        """Whether the scaling leaves every input unchanged."""
        return self == InputScaling()

    @property
    def bits(self) -> int:
        """The length of the bit string of the scaling; 0 for the identity."""
        if self.is_identity:
            return 0
        writer = MixedRadixWriter()
        self.write(writer)
        return writer.bits

    def to_dict(self) -> dict[str, list[float]]:
        """Return the `input_scaling` section of a controller file."""
        return {"centre": list(self.center), "scale": list(self.scale)}

    def to_arrays(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the center and the reciprocal of the scale of each entry of a flattened observation."""
        ones = np.ones(math.prod(shape))
        return ones * self.center, ones / self.scale

    def normalize(self, observation: jax.Array) -> jax.Array:
        """Return the inputs of the network. They are flattened unless all share one scale."""
        if len(self.scale) == 1:
            return _normalize_value(observation, self.center[0], self.scale[0])
        return _normalize_value(observation.ravel(), jnp.array(self.center), jnp.array(self.scale))

    def __call__(self, task: Task) -> Task:
        """Wrap `task` so that its observations are normalized."""
        return task if self.is_identity else ObservationScalingWrapper(task, self.normalize)

    def write(self, writer: MixedRadixWriter) -> None:
        """Write whether there is a scaling, whether all inputs share it, and each center and scale."""
        writer.write_digit(not self.is_identity, 2)
        if self.is_identity:
            return
        writer.write_digit(len(self.scale) == 1, 2)
        for center, scale in zip(self.center, self.scale, strict=True):
            exponent = round(math.log2(scale))
            center_steps = _CENTER_STEPS_PER_SCALE * center / scale
            is_compact = (
                scale == 2.0**exponent and center_steps % 1 == 0 and abs(center_steps) < _MAX_CENTER_STEPS
            )
            writer.write_digit(is_compact, 2)
            if is_compact:
                writer.write_signed_integer(exponent)
                writer.write_signed_integer(int(center_steps))
            else:
                for word in np.array([center, scale], np.float32).view(np.uint32).tolist():
                    writer.write_digit(word, _FLOAT32_RADIX)

    @classmethod
    def read(cls, reader: MixedRadixReader, shape: tuple[int, ...]) -> "InputScaling":
        """Read what `write` wrote, for observations of the given shape."""
        if not reader.read_digit(2):
            return cls()
        is_shared = reader.read_digit(2)
        pairs = [_read_center_and_scale(reader) for _ in range(1 if is_shared else math.prod(shape))]
        centers, scales = zip(*pairs, strict=True)
        return cls.from_values(centers, scales, shape)


def _normalize_value(value: Vector, center: float | jax.Array, scale: float | jax.Array) -> Vector:
    return (value - center) * (1 / scale)


def _broadcast_values(key: str, values: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values` as a flat float32 array with one entry per input."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, np.float32)
        return (array if array.size == math.prod(shape) else np.broadcast_to(array, shape)).ravel()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{key} must be a number or an array of shape {shape}, not {reprlib.repr(values)}"
        ) from error


def _read_center_and_scale(reader: MixedRadixReader) -> tuple[float, float]:
    is_compact = reader.read_digit(2)
    if is_compact:
        scale = 2.0 ** min(reader.read_signed_integer(), _MAX_DECODED_EXPONENT)
        return reader.read_signed_integer() * scale / _CENTER_STEPS_PER_SCALE, scale
    words = np.array([reader.read_digit(_FLOAT32_RADIX), reader.read_digit(_FLOAT32_RADIX)], np.uint32)
    center, scale = words.view(np.float32).tolist()
    return center, scale
