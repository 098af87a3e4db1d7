"""Estimators of a latent-chain autoencoder's gradient, beside the exact gradient.

Run `python -m experiments.latent_chain`. The encoder is a CRF over six positions and three labels.
The decoder is a network that reads all the labels at once, so no recursion gives its expected
error. With 729 paths, enumeration still can. Every seed and estimator runs in one program.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import seqjax as sj
from experiments.plotting import figure

LENGTH, SIZE, WIDTH, HIDDEN = 6, 3, 2, 32
SEEDS, ROUNDS, STEPS, BATCH, DRAWS, TRIALS = 4, 12, 50, 32, 2, 1000
NOISE, TEMPERATURE = 0.5, 0.7
PATHS = np.array(list(itertools.product(range(SIZE), repeat=LENGTH)))
PRIOR = sj.Chain(np.zeros((LENGTH, SIZE)), 2 * np.eye(SIZE))

Params = dict[str, Any]
Estimator = Callable[[jax.Array, Params, jax.Array], jax.Array]


def simulate(key: jax.Array, count: int) -> jax.Array:
    """Draw sticky labels, and a noisy point on a circle for each, pulled towards the one before."""
    walk, noise = jax.random.split(key)
    angles = 2 * np.pi / SIZE * sj.sample(jax.random.split(walk, count), PRIOR)
    points = 1.5 * jnp.stack([jnp.cos(angles), jnp.sin(angles)], -1)
    return points + 0.3 * jnp.roll(points, 1, 1) + NOISE * jax.random.normal(noise, points.shape)


def init(key: jax.Array) -> Params:
    """Return small random weights."""
    shapes = (WIDTH, SIZE), (SIZE, SIZE), (LENGTH * SIZE, HIDDEN), (HIDDEN, LENGTH * WIDTH)
    pairs = zip(jax.random.split(key, 4), shapes, strict=True)
    unary, edges, inner, outer = (jax.random.normal(k, s) / s[0] ** 0.5 for k, s in pairs)
    return {"encoder": (unary, edges), "decoder": (inner, outer)}


def encode(params: Params, x: jax.Array) -> sj.Chain:
    """Return the posterior over the labels of one sequence."""
    return sj.Chain(x @ params["encoder"][0], params["encoder"][1])


def error(params: Params, rows: jax.Array, x: jax.Array) -> jax.Array:
    """Return -log p(x | labels), less a constant, for one-hot or relaxed labels."""
    inner, outer = params["decoder"]
    means = jnp.tanh(rows.reshape(len(rows), -1) @ inner) @ outer
    return ((means - x.reshape(1, -1)) ** 2).sum(1) / (2 * NOISE**2)


def exact(key: jax.Array, params: Params, x: jax.Array) -> jax.Array:
    """Average over every path."""
    rows = jax.nn.one_hot(PATHS, SIZE)
    unary, edges = encode(params, x)[:2]
    pairs = jnp.einsum("pti,ptj->pij", rows[:, :-1], rows[:, 1:])
    scores = jnp.tensordot(rows, unary) + jnp.tensordot(pairs, edges)
    return jax.nn.softmax(scores) @ error(params, rows, x)


def score_function(key: jax.Array, params: Params, x: jax.Array) -> jax.Array:
    """REINFORCE, with the other draws as each one's baseline."""
    chain = encode(params, x)
    labels = sj.sample(jax.random.split(key, DRAWS), chain)
    errors = error(params, jax.nn.one_hot(labels, SIZE), x)
    advantages = jax.lax.stop_gradient(errors - errors.mean()) * DRAWS / (DRAWS - 1)
    return (errors + advantages * sj.log_prob(chain, labels)).mean()


def relaxed(draw: Callable[..., jax.Array], **options: Any) -> Estimator:
    """Return the estimator that differentiates through relaxed draws."""
    draw = functools.partial(draw, temperature=TEMPERATURE, **options)
    return lambda key, params, x: error(
        params, draw(jax.random.split(key, DRAWS), encode(params, x)), x
    ).mean()


ESTIMATORS: dict[str, Estimator] = {
    "Exact": exact,
    "Score function": score_function,
    "Gumbel-CRF": relaxed(sj.gumbel_crf),
    "Gumbel-CRF, straight through": relaxed(sj.gumbel_crf, straight_through=True),
    "Perturb-and-MAP": relaxed(sj.perturb_and_map),
    "Perturb-and-MAP, straight through": relaxed(sj.perturb_and_map, straight_through=True),
}


def loss(params: Params, key: jax.Array, batch: jax.Array, estimator: Estimator) -> jax.Array:
    """Return the negative evidence lower bound, less a constant. Its divergence is always exact."""
    errors = jax.vmap(estimator, (0, None, 0))(jax.random.split(key, len(batch)), params, batch)
    return (errors + sj.kl_divergence(encode(params, batch), PRIOR)).mean()


def train(key: jax.Array, params: Params, held_out: jax.Array, estimator: Estimator) -> jax.Array:
    """Train on fresh data, and return the exact held-out loss after each round."""
    optimizer = optax.adam(0.02)

    def step(carry: tuple, key: jax.Array) -> tuple[tuple, None]:
        (params, state), (data, draws) = carry, jax.random.split(key)
        gradient = jax.grad(loss)(params, draws, simulate(data, BATCH), estimator)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(params, updates), state), None

    def one_round(carry: tuple, keys: jax.Array) -> tuple[tuple, jax.Array]:
        carry = jax.lax.scan(step, carry, keys)[0]
        return carry, loss(carry[0], key, held_out, exact)

    keys = jax.random.split(key, (ROUNDS, STEPS))
    return jax.lax.scan(one_round, (params, optimizer.init(params)), keys)[1]


def compare(key: jax.Array) -> tuple[jax.Array, ...]:
    """Return each estimator's bias and spread at the first weights, and its training curve."""
    start, data, trials, training = jax.random.split(key, 4)
    params, held_out = init(start), simulate(data, 256)

    def slope(estimator: Estimator, key: jax.Array) -> jax.Array:
        return ravel_pytree(jax.grad(estimator, 1)(key, params, held_out[0])["encoder"])[0]

    truth, rows = slope(exact, trials), []
    for estimator in ESTIMATORS.values():
        slopes = jax.vmap(functools.partial(slope, estimator))(jax.random.split(trials, TRIALS))
        sizes = jnp.linalg.norm(jnp.stack([slopes.mean(0) - truth, slopes.std(0)]), axis=1)
        rows.append((*sizes / jnp.linalg.norm(truth), train(training, params, held_out, estimator)))
    return tuple(map(jnp.stack, zip(*rows, strict=True)))


def main() -> None:
    """Print and plot the means over the seeds."""
    biases, spreads, curves = jax.jit(jax.vmap(compare))(jax.random.split(jax.random.key(0), SEEDS))
    print("| Estimator | Bias | Spread | Final loss, nats |\n" + "| --- " * 4 + "|")
    with figure("latent_chain", 1, 2) as (errors, training):
        for n, name in enumerate(ESTIMATORS):
            bias, spread, ends = biases[:, n].mean(), spreads[:, n].mean(), curves[:, n, -1]
            print(f"| {name} | {bias:.2f} | {spread:.1f} | {ends.min():.1f} to {ends.max():.1f} |")
            errors.plot(spreads[:, n], biases[:, n], "o", color=f"C{n}", label=name)
            training.plot(STEPS * np.arange(1, ROUNDS + 1), curves[:, n].mean(0), color=f"C{n}")
        errors.set(xlabel="Spread", ylabel="Bias", title="Error, as a share of the exact gradient")
        training.set(xlabel="Step", ylabel="Nats", title="Exact held-out loss, mean of the seeds")
        training.legend(training.lines, ESTIMATORS)


if __name__ == "__main__":
    main()
