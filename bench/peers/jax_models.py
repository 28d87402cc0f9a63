"""The models of models.cpp in JAX. Each step is one jitted function with donated buffers.

Usage: jax_models.py time|losses MODEL SIZES...
The weights and the batch come from torch_models.py, and each layer takes the next ones in order.
Images are channels-last. Batch norm keeps no running statistics, which saves JAX a little work.
"""

import sys
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from serving import seconds_for
from torch_models import make_model_and_batch

Weights = Iterator[Array]
State = tuple[list[Array], list[Array], list[Array], Array]


def linear(weights: Weights, x: Array) -> Array:
    return x @ next(weights) + next(weights)


def conv(weights: Weights, x: Array, stride: int = 1) -> Array:
    weight = next(weights)
    padding = [(len(weight) // 2,) * 2] * 2
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, weight, (stride,) * 2, padding, dimension_numbers=layouts)


def max_pool(x: Array, size: int, padding: int = 0) -> Array:
    pads = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), pads)


def norm(weights: Weights, x: Array, axes: tuple[int, ...] = (0, 1, 2)) -> Array:
    """Normalises over the given axes. With none, it is a new batch norm in evaluation mode."""
    x = jax.nn.standardize(x, axes, epsilon=1e-5) if axes else x / (1 + 1e-5) ** 0.5
    return x * next(weights) + next(weights)


def small_cnn(weights: Weights, x: Array, dropout_key: Array | None) -> Array:
    axes = () if dropout_key is None else (0, 1, 2)
    for _ in range(2):
        x = jax.nn.relu(norm(weights, max_pool(conv(weights, x), 2), axes))
    x = jax.nn.relu(norm(weights, conv(weights, x), axes))
    x = jax.nn.relu(linear(weights, x.transpose(0, 3, 1, 2).reshape(len(x), -1)))
    if dropout_key is not None:
        x = x * jax.random.bernoulli(dropout_key, 0.8, x.shape) / 0.8
    return linear(weights, x)


def resnet18(weights: Weights, x: Array) -> Array:
    x = max_pool(jax.nn.relu(norm(weights, conv(weights, x, 2))), 3, 1)
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        y = jax.nn.relu(norm(weights, conv(weights, x, stride)))
        y = norm(weights, conv(weights, y))
        x = jax.nn.relu(y + (norm(weights, conv(weights, x, 2)) if stride == 2 else x))
    return linear(weights, x.mean((1, 2)))


def gpt2(weights: Weights, tokens: Array, blocks: int) -> Array:
    table, positions = next(weights), next(weights)
    x = table[tokens] + positions[: tokens.shape[1]]
    heads = max(1, x.shape[-1] // 64)
    for _ in range(blocks):
        norm1, norm2 = (iter([next(weights), next(weights)]) for _ in range(2))
        parts = jnp.split(linear(weights, norm(norm1, x, (2,))), 3, -1)
        q, k, v = (part.reshape(*tokens.shape, heads, -1) for part in parts)
        x += linear(weights, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        x += linear(weights, jax.nn.gelu(linear(weights, norm(norm2, x, (2,)))))
    return norm(weights, x, (2,)) @ table.T


def in_jax_layout(name: str, weight: Array) -> Array:
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight if name in ("tokens.weight", "positions.weight") else weight.T


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    work, name, *words = sys.argv[1:]
    sizes = list(map(int, words))
    model, inputs, targets = make_model_and_batch(name, sizes)
    first = [
        in_jax_layout(key, jnp.array(w.detach().numpy())) for key, w in model.named_parameters()
    ]
    batch = jnp.array(inputs.numpy()), jnp.array(targets.numpy())

    def loss_of(weights: list[Array], x: Array, y: Array, count: Array) -> Array:
        if name == "gpt2":
            logits = gpt2(iter(weights), x, sizes[3])
        elif name == "resnet18":
            logits = resnet18(iter(weights), x.transpose(0, 2, 3, 1))
        else:
            key = jax.random.key(count) if work == "time" else None
            logits = small_cnn(iter(weights), x.transpose(0, 2, 3, 1), key)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()

    @partial(jax.jit, donate_argnums=0)
    def learn(state: State, x: Array, y: Array) -> tuple[State, Array]:
        weights, momenta, variances, count = state
        count += 1
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y, count)
        each = jax.tree.map
        if name == "resnet18":
            changes = momenta = each(lambda m, g: 0.9 * m + g, momenta, gradients)
        else:
            momenta = each(lambda m, g: 0.9 * m + 0.1 * g, momenta, gradients)
            variances = each(lambda v, g: 0.999 * v + 0.001 * g * g, variances, gradients)
            changes = [
                m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8) + 0.01 * w
                for m, v, w in zip(momenta, variances, weights, strict=True)
            ]
        return (each(lambda w, c: w - 1e-4 * c, weights, changes), momenta, variances, count), loss

    momenta, variances = ([jnp.zeros_like(w) for w in first] for _ in range(2))
    state = first, momenta, variances, jnp.array(0)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(learn(state, *batch))
        return float(loss)

    if work == "losses":
        print(*(step() for _ in range(5)))
    else:
        print(seconds_for(step, lambda flag: flag, is_brief=True))


if __name__ == "__main__":
    main()
