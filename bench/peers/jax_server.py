"""Times the MLP step of step.cpp in JAX, as one jitted function with donated buffers.

Unlike PyTorch, XLA flushes denormals to zero without being asked.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from serving import seconds_for, serve

Arrays = list[jax.Array]


def loss_of(parameters: Arrays, x: jax.Array, y: jax.Array) -> jax.Array:
    for i in range(0, len(parameters), 2):
        x = (jax.nn.relu(x) if i > 0 else x) @ parameters[i] + parameters[i + 1]
    return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], axis=1).mean()


def learn(parameters: Arrays, momenta: Arrays, x: jax.Array, y: jax.Array) -> tuple[Arrays, Arrays]:
    gradients = jax.grad(loss_of)(parameters, x, y)
    momenta = [0.9 * m + g for m, g in zip(momenta, gradients, strict=True)]
    return [p - 0.001 * m for p, m in zip(parameters, momenta, strict=True)], momenta


compiled_learn = jax.jit(learn, donate_argnums=(0, 1))


def time_step(rows: int, *widths: int) -> float:
    random = np.random.default_rng(0)
    parameters = [
        jnp.array(random.uniform(-1, 1, shape) / inputs**0.5, jnp.float32)
        for inputs, outputs in pairwise(widths)
        for shape in ((inputs, outputs), (outputs,))
    ]
    state = parameters, [jnp.zeros_like(p) for p in parameters]
    x = jnp.array(random.random((rows, widths[0])), jnp.float32)
    y = jnp.array(random.integers(widths[-1], size=rows), jnp.int32)

    def step() -> None:
        nonlocal state
        state = compiled_learn(*state, x, y)

    def wait(flag: bool) -> bool:
        jax.block_until_ready(state)
        return flag

    return seconds_for(step, wait)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    # On one core, handing each step to another thread only costs time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    serve({"eager": time_step})
