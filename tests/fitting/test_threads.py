"""Calls from several threads at once give what each gives alone, warnings included."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import Parallel, delayed

import dcv
from tests.learners import Mean, numbered_rows

X, Y = numbered_rows(30)


def warn(word):
    warnings.warn(word, RuntimeWarning, stacklevel=1)


class Noisy(Mean):
    def __init__(self, word="noise", act=warn):
        super().__init__(seconds=0.003)
        self.word, self.act = word, act

    def fit(self, X, y):
        super().fit(X, y)
        self.act(self.word)
        return self


def in_a_pool(word):
    Parallel(2, backend="threading")([delayed(warn)(word)])


def in_a_thread(word):
    thread = threading.Thread(target=warn, args=[word])
    thread.start()
    thread.join()


def evaluate(model, cv=5):
    return dcv.evaluate(model, X, Y, cv=cv, n_jobs=1, progress=False, on_error="raise")


def at_once(call):
    def staggered(at):
        time.sleep(0.004 * at)
        return call(at)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(staggered, range(4)))


def test_a_warning_that_is_an_error_fails_the_fit_in_every_thread():
    def note(at):
        with pytest.raises(RuntimeWarning, match=r"^noise") as raised:
            evaluate(Noisy())
        return str(raised.value), raised.value.__notes__

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        alone = note(0)
        assert at_once(note) == [alone] * 4


@pytest.mark.parametrize("act", [warn, in_a_pool])
def test_each_call_counts_its_own_warnings(act):
    with warnings.catch_warnings(record=True, action="always") as caught:
        at_once(lambda at: evaluate(Noisy(act=act), cv=3 + 2 * at))
    expected = [f"noise [raised {count} times]" for count in (3, 5, 7, 9)]
    assert sorted(str(each.message) for each in caught) == expected


def test_a_thread_that_a_fit_starts_belongs_to_the_call():
    with pytest.warns(RuntimeWarning, match=r"noise \[raised 5 times\]"):
        evaluate(Noisy(act=in_a_thread))


def test_other_threads_keep_their_warnings_and_filters_during_a_fit():
    fitting, done = threading.Event(), threading.Event()
    model = Noisy(act=lambda _: (fitting.set(), done.wait(30)))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        filters = list(warnings.filters)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(evaluate, model)
            assert fitting.wait(30)
            try:
                with pytest.raises(RuntimeWarning, match="mine"):
                    warn("mine")
            finally:
                done.set()
            assert call.result().failures.empty
        assert warnings.filters == filters


def test_a_fit_can_record_its_own_warnings():
    def record(word):
        with warnings.catch_warnings(record=True) as caught:
            warn(word)
        assert len(caught) == 1

    with warnings.catch_warnings(record=True, action="always") as caught:
        evaluate(Noisy(act=record))
    assert not caught
