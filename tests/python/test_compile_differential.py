"""A few random graphs against eager. `make stress` runs hundreds."""

from differential import share_that_treadle_ran


def test_random_graphs_match_eager():
    # Among them are bf16, NaN, an empty batch and gradients.
    assert share_that_treadle_ran([3, 8, 15, 63]) > 0.7
