"""Sweeps over one LD block, for many chains at once.

Arrays are float32, C-ordered and shaped (variants, chains), so that SIMD runs across chains. A
sweep is exactly sequential, but takes variants a tile at a time: one matrix product gives the
tile's fitted values, and only the changes inside the tile are applied one by one.
"""

import numpy as np
import scipy.linalg  # noqa: F401  Numba calls its BLAS, which must be loaded to be limited.

from tlprs_zarr.kernels.jit import kernel, summing_kernel

_TILE = 16
_ONE, _HALF = np.float32(1), np.float32(0.5)


@summing_kernel
def descend(matrix: np.ndarray, target: np.ndarray, steps: np.ndarray, effects: np.ndarray) -> None:
    """One sweep of `effects[j] += steps[j] * (target[j] - matrix[j] @ effects)`, in place."""
    size, chains = effects.shape
    change = np.empty(chains, np.float32)
    for first in range(0, size, _TILE):
        fitted = np.dot(matrix[first : first + _TILE], effects)
        for offset in range(len(fitted)):
            j = first + offset
            for chain in range(chains):
                change[chain] = steps[j, chain] * (target[j, chain] - fitted[offset, chain])
                effects[j, chain] += change[chain]
            for later in range(offset + 1, len(fitted)):
                link = matrix[first + later, j]
                for chain in range(chains):
                    fitted[later, chain] += link * change[chain]


@summing_kernel
def _exp(x: np.float32) -> np.float32:
    """Within 1% of exp(x) for |x| < 16, in arithmetic that vectorises. Capped at about e^40."""
    y = min(max(x, np.float32(-40)), np.float32(40)) * np.float32(1 / 256)
    value = _ONE + y * (_ONE + _HALF * y)
    for _ in range(8):
        value *= value
    return value


@summing_kernel
def shrink(
    matrix: np.ndarray,
    target: np.ndarray,
    n: np.ndarray,
    odds: np.ndarray,
    shrinkage: np.ndarray,
    centre: np.ndarray,
    pace: np.float32,
    effects: np.ndarray,
) -> None:
    """One mean-field sweep under spike-and-slab priors, in place.

    An effect is 0, or is drawn from `N(centre, v)`. `shrinkage` is `nv / (1 + nv)`, and `odds`
    are the prior odds of the slab times `sqrt(1 - shrinkage)`. Each effect moves `pace` of the
    way to its posterior mean, given the others and a correlation from `n` (per variant) people.
    """
    size, chains = effects.shape
    change = np.empty(chains, np.float32)
    for first in range(0, size, _TILE):
        fitted = np.dot(matrix[first : first + _TILE], effects)
        for offset in range(len(fitted)):
            j = first + offset
            own, half_n = matrix[j, j], _HALF * n[j]
            for chain in range(chains):
                seen = target[j, chain] - fitted[offset, chain] + own * effects[j, chain]
                gap = (_ONE - shrinkage[j, chain]) * (seen - centre[j, chain])
                evidence = half_n * (seen * seen - gap * (seen - centre[j, chain]))
                posterior = odds[j, chain] * _exp(evidence)
                mean = posterior / (_ONE + posterior) * (seen - gap)
                change[chain] = pace * (mean - effects[j, chain])
            for chain in range(chains):
                effects[j, chain] += change[chain]
            for later in range(offset + 1, len(fitted)):
                link = matrix[first + later, j]
                for chain in range(chains):
                    fitted[later, chain] += link * change[chain]


@kernel
def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor, in float32 and without the GIL, which NumPy and SciPy do not offer."""
    return np.linalg.cholesky(matrix)
