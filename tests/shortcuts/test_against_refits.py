"""Every family against the refit loop, on hostile data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcv.shortcuts.families import FAMILY_OF
from tests.shortcuts.harness import assert_like_refits, refit
from tests.shortcuts.hostile import DAMAGES, PARAMETERS, make_case


def test_every_estimator_with_a_shortcut_is_tried():
    assert set(PARAMETERS) == set(FAMILY_OF)


@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_a_shortcut_gives_what_refits_give(kind):
    runs = []

    @settings(max_examples=30)
    @given(st.lists(st.sampled_from(list(DAMAGES)), max_size=2), st.integers(0, 2**32))
    def check(damages, seed):
        case = make_case(kind, damages, np.random.default_rng(seed))
        run = assert_like_refits(case.estimator, case.X, case.y, case.pairs, case.params)
        # The audit would hide a wrong formula behind right refits.
        assert "audit" not in run.note
        if run.failures and run.by_shortcut:
            split = min(run.failures)
            with pytest.raises(Exception, match=".") as raised:
                refit(case.estimator, case.X, case.y, *case.pairs[split], case.params)
            assert run.failures[split].startswith(raised.type.__name__)
        runs.append(run)

    check()
    assert sum(bool(run.by_shortcut) for run in runs) >= 4
