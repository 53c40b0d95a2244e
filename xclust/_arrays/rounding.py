"""What floating-point arithmetic loses. Every allowance for rounding that several modules make is derived here."""

from typing import Any

# The unit roundoff: one operation changes a value by at most this share of it.
FLOAT16_ROUNDING = 2.0**-11
FLOAT32_ROUNDING = 2.0**-24
FLOAT64_ROUNDING = 2.0**-53

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this

# A factor on a bound, with room for a thousand float32 roundings of it.
MARGIN = 1 + 2**10 * FLOAT32_ROUNDING

# The squared lengths with which float32 neither overflows nor loses digits to underflow (1e-38 to 3e38, with room).
FLOAT32_SQUARES = (1e-24, 1e30)

# More than a sum of a million squares loses where they underflow: 2^20 times the least normal number.
FLOAT32_UNDERFLOW = 2.0**-106
FLOAT64_UNDERFLOW = 2.0**-1002

# |x|^2 + |y|^2 - 2 x.y is off by some roundings of |x|^2, so a square below this share of |x|^2 is redone by
# differences. One that is kept has 15 good bits in float32 and 35 in float64, before its root halves the error.
FLOAT32_CANCELLED = 2**15 * FLOAT32_ROUNDING
FLOAT64_CANCELLED = 2**35 * FLOAT64_ROUNDING

# A float64 mean of many rows is good to about 2^-40 of its length, so a squared distance to it below this share of its
# squared length may be its rounding alone.
SQUARED_MEAN_ROUNDING = 2.0**-80


def underflow(dtype: Any, xp: Any) -> float:
    return FLOAT64_UNDERFLOW if dtype == xp.float64 else FLOAT32_UNDERFLOW
