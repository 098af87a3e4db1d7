"""A profile HMM with delete states, trained by gradient descent on a simulated protein family."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import seqjax as sj
from experiments.plotting import figure
from seqjax import structures

COLUMNS, SEQUENCES, STEPS = 24, 96, 50
INSERTED = COLUMNS  # the label of a residue that belongs to no column


def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each sequence's residues, and the column that each comes from; -1 pads both."""
    profile, rows = rng.dirichlet(np.full(20, 0.04), COLUMNS), []
    for _ in range(SEQUENCES):
        row, deleting = [], False
        for column in range(COLUMNS):
            if not (deleting := rng.random() < (0.5 if deleting else 0.05)):
                row.append((rng.choice(20, p=profile[column]), column))
            row += [
                (rng.integers(20), INSERTED)
                for _ in range(rng.geometric(0.5) * (rng.random() < 0.04))
            ]
        rows.append(row)
    longest = max(map(len, rows))
    return tuple(
        np.array([row + [(-1, -1)] * (longest - len(row)) for row in rows]).transpose(2, 0, 1)
    )


def topology() -> structures.Automaton:
    """State 3k has matched column k, 3k + 1 has deleted it, and 3k + 2 inserts after it."""
    arcs = []
    for source in range(3 * COLUMNS + 3):
        k = source // 3
        arcs += [(source, 3 * k + 2, INSERTED), (source, 3 * k + 4, None)]
        arcs += [(source, 3 * k + 3, k)] * (k < COLUMNS)
    return structures.Automaton(*zip(*arcs, strict=True), final=3 * COLUMNS + 4)


def family(
    params: dict, automaton: structures.Automaton, residues: np.ndarray
) -> structures.Constrained:
    """Return the model whose log Z is each sequence's log-likelihood."""
    totals = jax.ops.segment_sum(jnp.exp(params["moves"]), automaton.sources, automaton.num_states)
    moves = params["moves"] - jnp.log(totals[automaton.sources])
    unary = jax.nn.log_softmax(params["emissions"]).T[residues]
    return structures.Constrained(
        sj.Chain(unary, None, mask=residues >= 0), automaton.with_scores(moves)
    )


def main() -> None:
    """Train from the unaligned residues, and compare the best paths with the true columns."""
    (residues, truth), automaton = simulate(np.random.default_rng(0)), topology()
    live, counts = residues >= 0, np.full((COLUMNS + 1, 20), 10.0)
    stretched = np.arange(live.shape[1]) * COLUMNS // live.sum(1, keepdims=True)
    np.add.at(counts, (stretched[live], residues[live]), 1)
    is_match = (automaton.labels >= 0) & (automaton.labels != INSERTED)
    params, optimizer = (
        {"emissions": jnp.log(counts), "moves": 3.0 * jnp.array(is_match)},
        optax.adam(0.1),
    )

    @jax.jit
    def step(params: dict, state: optax.OptState) -> tuple:
        slope = jax.grad(lambda p: -sj.log_partition(family(p, automaton, residues)).mean())(params)
        update, state = optimizer.update(slope, state)
        return (
            optax.apply_updates(params, update),
            state,
            sj.viterbi(family(params, automaton, residues)).labels,
        )

    state, right = optimizer.init(params), []
    for _ in range(STEPS):
        params, state, columns = step(params, state)
        right.append(np.mean(columns[live] == truth[live]))
    print(f"Residues in their true column: {right[0]:.1%} at first, and then {right[-1]:.1%}")

    aligned = np.full((SEQUENCES, COLUMNS + 1), np.nan)
    aligned[np.nonzero(live)[0], np.asarray(columns)[live]] = residues[live]
    with figure("profile_hmm", 1, 3) as (curve, before, after):
        curve.plot(right)
        curve.set(xlabel="Step", ylabel="Residues in their true column", ylim=(0, 1))
        panels = (
            (before, np.where(live, residues, np.nan), "Unaligned"),
            (after, aligned[:, :-1], "Aligned; white is deleted"),
        )
        for ax, table, title in panels:
            ax.imshow(table, "tab20", aspect="auto", interpolation="nearest")
            ax.set(title=title, xlabel="Column", ylabel="Sequence")


if __name__ == "__main__":
    main()
