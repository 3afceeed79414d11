"""Checks that every model must pass."""

import re

import jax
import numpy as np


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


def central_difference(function, x, direction, step=1e-4):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def open_channel_curve(Pe, times):
    """A finite column's step response in units of L/u: the Bromwich integral of its transform."""
    s = 1.5 + 0.5j * np.arange(8000)
    q = np.sqrt(Pe**2 + 4 * Pe * s)
    transform = 4 * Pe * q * np.exp((Pe - q) / 2) / ((q + Pe) ** 2 - (q - Pe) ** 2 * np.exp(-q)) / s
    return np.trapezoid((np.exp(np.outer(times, s)) * transform).real, dx=0.5) / np.pi


def assert_lowers_for_cuda(function, *arguments):
    """The function lowers for CUDA, and nothing in it calls back to the host."""
    module = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()
    assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)\b", module)
    return module


def assembled(operator):
    """The transport matrix, and the indices of the unknowns that are not padding."""
    real, size = np.flatnonzero(operator.volume), len(operator.volume)
    columns = jax.lax.map(lambda k: operator.transport @ jax.nn.one_hot(k, size, dtype=float), real)
    return np.asarray(columns).T[real], real
