"""A temperature learned by gradient descent, through the semiring that holds it.

Run `python -m experiments.temperature`. A tagger's scores, with BIO's bans, are too sure or too
timid: its labels really come from those scores divided by some temperature. Each seed draws its own
scores and labels, and all are fitted in one program.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import seqjax as sj
from experiments.plotting import figure
from seqjax import semirings as sr

TRUTHS, SEEDS, STEPS = (0.4, 1.0, 2.5), 5, 120
SHAPE = 64, 30, 3
BANS = np.float32([[0, 0, -np.inf], [0, 0, 0], [0, 0, 0]])  # no I after O


def loss(log_temperature: jax.Array, chain: sj.Chain, labels: jax.Array) -> jax.Array:
    """Return -log P(labels) for each token, at a temperature."""
    temperature = jnp.exp(log_temperature)
    gap = sj.path_sum(chain, sr.Tempered(temperature)) - sj.score(chain, labels)
    return gap.sum() / temperature / labels.size


def learn(key: jax.Array, truth: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the temperature after each step, and the best on a fine grid."""
    unary, edges, draws = jax.random.split(key, 3)
    chain = sj.Chain(jax.random.normal(unary, SHAPE), jax.random.normal(edges, (3, 3)) + BANS)
    labels, optimizer = sj.sample(draws, sj.scaled(chain, 1 / truth)), optax.sgd(0.5, momentum=0.5)

    def step(carry: tuple, _: None) -> tuple[tuple, jax.Array]:
        value, state = carry
        update, state = optimizer.update(jax.grad(loss)(value, chain, labels), state)
        return (value + update, state), jnp.exp(value)

    start, grid = jnp.log(5.0), jnp.log(truth) + jnp.linspace(-0.3, 0.3, 121)
    path = jax.lax.scan(step, (start, optimizer.init(start)), length=STEPS)[1]
    return path, jnp.exp(grid[jax.lax.map(lambda x: loss(x, chain, labels), grid).argmin()])


def main() -> None:
    """Print the estimates, and plot each descent."""
    keys = jax.random.split(jax.random.key(0), SEEDS)
    paths, best = jax.jit(jax.vmap(jax.vmap(learn, (0, None)), (None, 0)))(keys, np.array(TRUTHS))
    print(
        "| True temperature | Learned | Largest gap to the best on a grid |\n" + "| --- " * 3 + "|"
    )
    for truth, ends, grid in zip(TRUTHS, paths[..., -1], best, strict=True):
        print(
            f"| {truth} | {ends.min():.2f} to {ends.max():.2f} | {abs(ends / grid - 1).max():.1%} |"
        )
    with figure("temperature") as axes:
        for number, (truth, runs) in enumerate(zip(TRUTHS, paths, strict=True)):
            axes.semilogy(runs.T, color=f"C{number}", linewidth=1)[0].set_label(f"True: {truth}")
            axes.axhline(truth, color="black", linestyle=":")
        axes.set(xlabel="Step", ylabel="Temperature", title=f"Gradient descent from {SEEDS} seeds")
        axes.set_yticks([*TRUTHS, 5], [*TRUTHS, 5])
        axes.minorticks_off()
        axes.legend()


if __name__ == "__main__":
    main()
