"""Hundreds of random graphs against eager. A failure prints its seed and its source."""

import gc
import os

from differential import share_that_treadle_ran
from random_graphs import FIRST_F16_SEED


def test_random_graphs_match_eager():
    first = int(os.environ.get("TREADLE_TEST_SEED", "1"))
    replays_one = "TREADLE_TEST_SEED" in os.environ
    count = int(os.environ.get("TREADLE_TEST_SEEDS", "1" if replays_one else "200"))
    gc.freeze()  # Each compiling call ends with a collection, which can skip all that is imported.
    in_f16 = range(FIRST_F16_SEED + first, FIRST_F16_SEED + first + count // 4)
    share = share_that_treadle_ran([*range(first, first + count), *in_f16])
    # A single graph may hold nothing but views.
    assert share > 0.7 or count < 20
