"""A few random graphs against eager. `make stress` runs hundreds."""

from differential import share_that_treadle_ran


def test_random_graphs_match_eager():
    assert share_that_treadle_ran(range(1, 5)) > 0.7
