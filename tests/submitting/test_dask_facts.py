"""What the registry and the launcher take Dask to do. A release that differs fails here first."""

from functools import partial

import pytest
from distributed import Client, Event, secede

from tests.clusters import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def client(remote):
    with Client(remote, set_as_default=False) as client:
        yield client


@pytest.fixture
def single(client):
    """The address of the worker that has one thread."""
    return min(threads := client.nthreads(), key=threads.get)


def on_scheduler(client, ask):
    return client.run_on_scheduler(lambda dask_scheduler: ask(dask_scheduler))


def test_a_seceded_task_frees_its_thread_and_keeps_its_worker_from_retirement(client, single):
    def wait(event):
        secede()
        event.wait()

    event = Event(client=client)
    waiting = client.submit(wait, event, workers=[single], pure=False)
    try:
        assert client.submit(int, workers=[single], pure=False).result(60) == 0
        keys = on_scheduler(client, lambda s: [t.key for t in s.workers[single].long_running])
        assert keys == [waiting.key]
        assert single not in on_scheduler(client, lambda s: s.workers_to_close(n=2, minimum=0))
    finally:
        event.set()


def test_a_worker_counts_a_released_task_until_its_thread_ends(client, single):
    def count(state):
        return on_scheduler(client, lambda s: s.workers[single].metrics["task_counts"].get(state))

    event = Event(client=client)
    future = client.submit(lambda event: event.wait(), event, workers=[single], pure=False)
    try:
        wait_until(lambda: count("executing"))
        future.release()
        wait_until(lambda: count("cancelled"))
        assert not client.processing()[single]
    finally:
        event.set()


def test_the_scheduler_logs_when_a_worker_joined(client, single):
    assert client.get_events(single)[0][1] == {"action": "add-worker"}


def test_text_runs_as_a_task_and_its_error_keeps_its_type(client):
    future = client.submit(partial(exec, "raise ImportError(why)", {"why": "no"}), pure=False)
    assert repr(future.exception(60)) == "ImportError('no')"


def test_a_scheduler_takes_a_new_operation_and_answers_an_unknown_one_with_none(client):
    async def ask():
        return await client.scheduler.mirror(value={"bytes": [b"\0"]})

    assert client.sync(ask) is None
    on_scheduler(client, lambda s: s.handlers.update(mirror=lambda value: value))
    assert list(client.sync(ask)["bytes"]) == [b"\0"]
    on_scheduler(client, lambda s: s.handlers.pop("mirror") and None)
