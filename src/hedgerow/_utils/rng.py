"""Random numbers for kernels: SplitMix64 (Steele, Lea and Flood, 2014), whose state is one integer."""

from dataclasses import dataclass

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import shift_right_unsigned, wrapping_add, wrapping_multiply

# The unsigned constants of the paper, as int64.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64


@dataclass(slots=True)
class RandomGenerator:
    """A SplitMix64 generator. Any int64 is a valid `state`."""

    state: int


@inline
def mix64(value: int) -> int:
    """Hash `value` by a bijection of int64 in which every output bit depends on every input bit."""
    value = wrapping_multiply(value ^ shift_right_unsigned(value, 30), _FIRST_MULTIPLIER)
    value = wrapping_multiply(value ^ shift_right_unsigned(value, 27), _SECOND_MULTIPLIER)
    return value ^ shift_right_unsigned(value, 31)


@inline
def draw_uniform(rng: RandomGenerator) -> float:
    """Advance `rng`, and return a float that is uniform on [0, 1)."""
    rng.state = wrapping_add(rng.state, _GOLDEN_GAMMA)
    return shift_right_unsigned(mix64(rng.state), 11) * 2.0**-53


@inline
def draw_integer(rng: RandomGenerator, stop: int) -> int:
    """Advance `rng`, and return an integer that is uniform on range(stop)."""
    return int(draw_uniform(rng) * stop)
