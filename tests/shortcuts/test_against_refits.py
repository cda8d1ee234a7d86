"""Every family against the refit loop, on hostile data."""

import numpy as np
import pytest

from dcv.shortcuts.families import FAMILY_OF
from tests.shortcuts.harness import assert_like_refits, refit
from tests.shortcuts.hostile import DAMAGES, PARAMETERS, make_case


def test_every_estimator_with_a_shortcut_is_tried():
    assert set(PARAMETERS) == set(FAMILY_OF)


def check(kind, damage, seed):
    """Odd seeds add a second damage. Returns whether the shortcut answered for any split."""
    rng = np.random.default_rng([seed, *f"{kind.__name__} {damage}".encode()])
    case = make_case(kind, [damage, *rng.choice(list(DAMAGES), seed % 2)], rng)
    run = assert_like_refits(case.estimator, case.X, case.y, case.pairs, case.params)
    # The audit would hide a wrong formula behind right refits.
    assert "failed its audit" not in run.note
    for split in list(run.failures)[:1]:
        with pytest.raises(Exception, match=".") as raised:
            refit(case.estimator, case.X, case.y, *case.pairs[split], case.params)
        assert run.failures[split].startswith(raised.type.__name__)
    return bool(run.by_shortcut)


@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_a_shortcut_gives_what_refits_give(kind):
    answered = [check(kind, damage, seed) for damage in DAMAGES for seed in range(2)]
    assert sum(answered) >= len(answered) // 5
