"""What can be read from a function's traced program."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params


def operations_on(
    count: int, function: Callable[..., Any], *arguments: Any
) -> list[tuple[str, list[bool]]]:
    """The operations that depend on the first `count` arguments, and which of their operands do.

    The last one is "result".
    """
    program = jax.make_jaxpr(function)(*arguments).jaxpr
    varying, found = set(map(id, program.invars[:count])), []
    for step in program.eqns:
        if any(varies := [id(operand) in varying for operand in step.invars]):
            found.append((step.primitive.name, varies))
            varying |= set(map(id, step.outvars))
    return [*found, ("result", [id(each) in varying for each in program.outvars])]


def program_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """A hash of the traced program."""
    program = jax.make_jaxpr(function)(*arguments)
    constants = [np.asarray(constant).tolist() for constant in program.consts]
    text = repr((constants, *_operations(program.jaxpr)))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _operations(program: Any) -> Iterator[Any]:
    """Each operation with its operands and plain settings, free of how JAX happens to print it."""
    places = {id(each): k for k, each in enumerate([*program.constvars, *program.invars])}

    def operands(variables: Any) -> list[Any]:
        return [repr(float(v.val)) if isinstance(v, Literal) else places[id(v)] for v in variables]

    for step in program.eqns:
        settings = sorted((k, x) for k, x in step.params.items() if type(x) in (int, float))
        yield step.primitive.name, operands(step.invars), settings
        for inner in jaxprs_in_params(step.params):
            yield from _operations(inner)
        places |= {id(each): len(places) + k for k, each in enumerate(step.outvars)}
    yield operands(program.outvars)
