"""The private names of Python's warnings module work as dcv needs them to."""

import warnings

from dcv.fitting.warning_hook import current_recorder, redirected, show_as_usual


def test_the_hook_outlasts_a_block_that_was_entered_before_it():
    seen = []
    with warnings.catch_warnings(record=True, action="always") as usual:
        other_threads = warnings.catch_warnings()
        other_threads.__enter__()
        with redirected(seen.append):
            other_threads.__exit__(None, None, None)
            warnings.warn("during", stacklevel=1)
        warnings.warn("after", stacklevel=1)
        show_as_usual(*seen)
    assert [str(each.message) for each in usual] == ["after", "during"]


def test_only_a_block_that_records_changes_the_recorder():
    before = current_recorder()
    with warnings.catch_warnings():
        assert current_recorder() == before
    with warnings.catch_warnings(record=True):
        assert current_recorder() != before
    assert current_recorder() == before
