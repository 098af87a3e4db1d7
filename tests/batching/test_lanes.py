import numpy as np
import pytest

from seqjax.batching.lanes import cover, pack, tile

LENGTHS = np.random.default_rng(0).permutation([*range(201), 255, 256, 257, 5000])
EVERY = np.arange(len(LENGTHS))
LAYOUTS = {
    "pack": lambda: [pack(LENGTHS, num_lanes=64, cost=100)],
    "in order": lambda: tile(LENGTHS, EVERY, (8, 64)),
    "shared tiles": lambda: cover(LENGTHS, EVERY, alone=False),
    "lone tiles": lambda: cover(LENGTHS, EVERY, alone=True),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_row_has_one_place_with_gaps_between_sequences(name):
    layout, owners = list(LAYOUTS[name]()), EVERY.repeat(LENGTHS)
    placed = np.concatenate([lanes.rows[lanes.mask] for lanes in layout])
    np.testing.assert_array_equal(np.sort(placed), np.arange(LENGTHS.sum()))
    pairs = 0
    for lanes in layout:
        np.testing.assert_array_equal(lanes.owners[lanes.mask], owners[lanes.rows[lanes.mask]])
        adjacent = lanes.mask[:, 1:] & lanes.mask[:, :-1]
        assert (np.diff(lanes.rows)[adjacent] == 1).all()
        assert not np.diff(lanes.owners)[adjacent].any()
        pairs += adjacent.sum()
    assert pairs == np.maximum(LENGTHS - 1, 0).sum()
    assert len({lanes.rows.shape for lanes in layout}) <= 5
    assert sum(lanes.rows.size for lanes in layout) < 4 * LENGTHS.sum()
