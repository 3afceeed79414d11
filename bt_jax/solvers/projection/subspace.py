"""A growing orthonormal basis of fields, and the linear problem projected on it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.chemistry.reactions import Reaction
from bt_jax.core.feed import Feed
from bt_jax.numerics import Network
from bt_jax.numerics.dense import inverse
from bt_jax.numerics.krylov import norm
from bt_jax.runtime.fusion import stored
from bt_jax.solvers.equations import Kinetics, Operator
from bt_jax.solvers.projection.exponential import respond

_CHUNK = 4  # vectors read at a time: in float64 they must stay in the processor's cache


class Basis(NamedTuple):
    """The first `size` rows of `vectors`, each of norm 1 or 0. The rest are zero and go unread.

    They are rounded to float32. That moves the span a little, which later vectors mend, and the
    projection on it is still taken in float64.
    """

    vectors: Array
    size: Array

    @classmethod
    def uniform(cls, volume: Array, capacity: int) -> "Basis":
        """The first pair: the uniform field, with which a projection conserves mass, and zero."""
        column = jnp.zeros((capacity, 1), jnp.float32).at[0].set(jnp.count_nonzero(volume) ** -0.5)
        return cls(column * (volume > 0), jnp.array(2))

    def _over_chunks(self, update: Callable[[Array, Array, Array], Array], start: Array) -> Array:
        def visit(chunk: Array, total: Array) -> Array:
            rows = lax.dynamic_slice_in_dim(self.vectors, chunk * _CHUNK, _CHUNK)
            return update(total, chunk * _CHUNK, rows)

        return lax.fori_loop(0, -(-self.size // _CHUNK), visit, start)

    def coordinates(self, fields: Array | Sequence[Array]) -> Array:
        """(count, capacity): each field's product with each vector."""
        return self._over_chunks(
            lambda total, at, rows: lax.dynamic_update_slice_in_dim(
                total, jnp.stack([rows.astype(float) @ field for field in fields]), at, axis=1
            ),
            jnp.zeros((len(fields), len(self.vectors))),
        )

    def fields(self, coordinates: Array) -> Array:
        """(count, cells): the fields with these coordinates."""

        def add(total: Array, at: Array, rows: Array) -> Array:
            # Unrolled, so that XLA converts the rows as it reads them.
            weights = lax.dynamic_slice_in_dim(coordinates, at, _CHUNK, axis=1).T
            return sum((w[:, None] * row for w, row in zip(weights, rows, strict=True)), total)

        return self._over_chunks(add, jnp.zeros((len(coordinates), self.vectors.shape[1])))

    def extended(self, pair: Array) -> "Basis":
        """With what is new in two more fields."""

        def orthogonalise(again: Array, pair: Array) -> Array:
            least = jnp.where(again, 1e-3, 1e-10)  # what shrinks twice was only rounding
            first, second = pair - self.fields(self.coordinates(pair))
            first = unit(first, least)
            return jnp.stack([first, unit(second - (first @ second) * first, least)])

        pair = lax.fori_loop(0, 2, orthogonalise, jnp.stack([unit(field) for field in pair]))
        rounded = pair.astype(self.vectors.dtype)
        vectors = lax.dynamic_update_slice_in_dim(self.vectors, rounded, self.size, axis=0)
        return Basis(vectors, self.size + 2)


def unit(field: Array, least: Array | float = 1e-10) -> Array:
    """Scaled to norm 1; zero if all that is left of it is rounding."""
    length = norm(field)
    return jnp.where(length > least, field / length, 0)


class Linear(NamedTuple):
    """The problem for linear rates: capacity · c′ + stiffness @ c = source · feed."""

    stiffness: Network
    transposed: Network
    capacity: Array
    volume: Array
    readouts: Array  # the rows are those of `Projected.readouts`

    @classmethod
    def of(cls, operator: Operator, reactions: tuple[Reaction, ...]) -> "Linear":
        local = reaction_blocks(reactions, operator.reactivity)
        stiffness = operator.transport.plus(local)
        loss = operator.drain + local.sum(axis=0).ravel()
        readouts = jnp.stack([operator.source, operator.probe, loss, operator.capacity])
        return cls(stiffness, stiffness.T, operator.capacity, operator.volume, readouts)


def reaction_blocks(reactions: tuple[Reaction, ...], reactivity: Array) -> Array:
    """(species, species, nodes), for rates that are linear and take no parameter."""
    anywhere = jnp.ones((len(reactions[0].stoichiometry), 1))
    return Kinetics(reactions, {}, width=0.5).jacobian(anywhere, reactivity)


class Projected(NamedTuple):
    """mass @ y′ + stiffness @ y = source · feed, for the coordinates y. Linear in the operator.

    Attributes:
        readouts: The rows give the source, the curve, the rate of loss and the stored solute.
        supply: What a unit feed brings in a unit time.
    """

    mass: Array
    stiffness: Array
    readouts: Array
    supply: Array

    @classmethod
    def uniform(cls, problem: Linear, basis: Basis) -> "Projected":
        """The projection on the first pair of a basis."""
        level = jnp.zeros(len(basis.vectors)).at[0].set(basis.vectors[0].max())
        sums = problem.readouts.sum(axis=1)
        square = jnp.outer(level, level)
        mass, stiffness = sums[3] * square, sums[2] * square  # all that a uniform field loses
        return cls(mass, stiffness, jnp.outer(sums, level), sums[0])

    @classmethod
    def of(cls, problem: Linear, basis: Basis) -> "Projected":
        """The Galerkin projection, with zeros in the basis's unused places."""
        return lax.fori_loop(
            1,
            basis.size // 2,
            lambda k, p: p.extended(problem, basis._replace(size=2 * k + 2)),
            cls.uniform(problem, basis),
        )

    def extended(self, problem: Linear, basis: Basis) -> "Projected":
        """With the rows and columns of the basis's last two vectors."""
        at = basis.size - 2
        pair = [stored(basis.vectors[at + k].astype(float)) for k in range(2)]
        images = [
            stored(matrix @ v) for matrix in (problem.stiffness, problem.transposed) for v in pair
        ]
        products = basis.coordinates([*images, *(problem.capacity * v for v in pair)])
        columns, rows, masses = jnp.split(products, 3)

        def bordered(matrix: Array, rows: Array, columns: Array) -> Array:
            matrix = lax.dynamic_update_slice_in_dim(matrix, rows, at, axis=0)
            return lax.dynamic_update_slice_in_dim(matrix, columns.T, at, axis=1)

        read = jnp.column_stack([problem.readouts @ v for v in pair])
        readouts = lax.dynamic_update_slice_in_dim(self.readouts, read, at, axis=1)
        return Projected(
            bordered(self.mass, masses, masses),
            bordered(self.stiffness, rows, columns),
            readouts,
            self.supply,
        )

    def leading(self, size: int) -> "Projected":
        """The projection on the first `size` vectors."""
        return Projected(
            self.mass[:size, :size],
            self.stiffness[:size, :size],
            self.readouts[:, :size],
            self.supply,
        )

    def sized(self, size: Array, work: Callable[["Projected"], Any]) -> Any:
        """`work` on the least of a few leading blocks that holds `size` vectors."""
        capacity = len(self.mass)
        sizes = [*(s for s in (40, 104) if s < capacity), capacity]
        branches = [lambda p, s=s: work(p.leading(s)) for s in sizes]
        return lax.switch(jnp.sum(size > jnp.array(sizes)), branches, self)

    def regular(self) -> tuple[Array, Array]:
        """The mass and stiffness, with harmless entries in unused places."""
        unused = jnp.diag(lax.stop_gradient(jnp.diag(self.mass)) == 0)
        return self.mass + unused, self.stiffness + unused

    def curve(self, feed: Feed, times: Array) -> tuple[Array, Array]:
        """The curve, and the mass balance's relative error at the last time."""
        source, probe, loss, storage = self.readouts
        mass, stiffness = self.regular()
        undo_mass = inverse(mass)
        steady = inverse(stiffness) @ source if feed.initial else 0 * source
        states, lost = respond(undo_mass @ stiffness, undo_mass @ source, steady, loss, feed, times)
        last = times.argmax() + 1
        given = self.supply * feed.integral(times.max()) + storage @ states[:, 0]
        imbalance = given - lost[last] - storage @ states[:, last]
        return probe @ states[:, 1:], lax.stop_gradient(imbalance / jnp.where(given == 0, 1, given))


def combine(weights: Array, terms: Projected) -> Projected:
    """The weighted sum of projections that are stacked on a first axis."""
    return jax.tree.map(lambda term: jnp.tensordot(weights, term, axes=1), terms)
