"""The tiles of a large image."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from densegcrf.inference import tiles


@settings(derandomize=True, deadline=None)
@given(
    st.integers(0, 500),
    st.integers(0, 500),
    st.integers(tiles.MIN_PIXELS, 10**7),
    st.integers(0, 64),
)
def test_tiles_fit_and_give_each_score_once_with_its_margin(rows, columns, max_pixels, reach):
    size, counts = (8 * rows + 1, 8 * columns + 1), np.zeros((rows + 1, columns + 1), int)
    for tile in tiles.plan(size, max_pixels, reach):
        counts[tile[0].whole, tile[1].whole] += 1
        assert np.prod([span.pixels.stop - span.pixels.start for span in tile]) <= max_pixels
        for span, length in zip(tile, size):
            covered = np.arange(length)[span.pixels]
            own = covered[::8][span.own]
            np.testing.assert_array_equal(own, np.arange(length)[::8][span.whole])
            assert covered[0] <= max(0, own[0] - reach)
            assert covered[-1] >= min(length - 1, own[-1] + reach)
    assert (counts == 1).all()
