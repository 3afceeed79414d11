"""Several species on one mesh: A + B → C, with C fixed where it forms, against SciPy."""

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from scipy.integrate import solve_ivp

from bt_jax import Feed, Medium, solve_flow
from bt_jax.chemistry.rates import RateLaw
from bt_jax.solvers.equations import Equations
from bt_jax.solvers.stepping.solver import TimeSteps
from bt_jax.transport.mesh import Coefficients, Mesh
from tests.checks import assembled, relative_error


class Deposition(Equations):
    mesh: Mesh
    reactions = (RateLaw((-1.0, -2.0, 1.0), lambda a, b, c, _: a * b / (1 + c)),)
    reacting = None

    def weights(self, parameters):
        return jnp.array([[0, 0, parameters["k"]]])

    def combined(self, weights, parameters):
        contact = self.mesh.contact(jnp.array([30.0, 30.0, 2.0]))
        mobility = jnp.array([1.0, 0.6, 0.0])
        transport = jnp.sign(mobility), mobility[:, None, None] * contact
        coefficients = Coefficients(*transport, jnp.ones((3, 3)), weights)
        return self.mesh.operator(coefficients, feeds=(0.7, 1.0, 0.0), measured=1)

    def passage(self, parameters):
        return 1.0

    def limiting(self, parameters):
        return 0.0


def test_a_network_with_an_immobile_species_behind_smooth_walls():
    medium = Medium(np.tile([0, 0, 2, 2], (5, 1)), 0.2)
    equations, values = Deposition(Mesh.of(solve_flow(medium))), {"k": jnp.array(40.0)}
    times, solver = np.linspace(0.1, 2, 8), TimeSteps(jnp.array(1e-6), 500)
    solution, states = solver.with_states(equations, values, Feed.step(), times, times[-1:])

    operator = equations.operator(values)
    matrix, real = assembled(operator)
    capacity, source, probe = np.array([operator.capacity, operator.source, operator.probe])[
        :, real
    ]
    matrix, k = (
        scipy.sparse.csr_array(matrix),
        np.asarray(operator.reactivity[0])[real[: len(real) // 3]],
    )

    def change(t, y):
        a, b, c = y.reshape(3, -1)
        return (source - matrix @ y + np.outer([-1, -2, 1], k * a * b / (1 + c)).ravel()) / capacity

    exact = solve_ivp(change, (0, 2), 0 * source, "LSODA", times, rtol=1e-10, atol=1e-12).y
    assert relative_error(solution.curve, probe @ exact) < 1e-6
    assert relative_error(states[0][real], exact[:, -1]) < 1e-4
    assert abs(solution.mass_balance_error) < 1e-9
