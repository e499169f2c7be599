import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossview_ros.matching import threaded
from crossview_ros.matching.loading import load_matcher
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.default.trials import trials


@pytest.mark.parametrize("kind", [threaded.ThreadedMatcher, threaded.LiveMatcher])
def test_the_network_runs_on_one_thread_and_gives_the_same_match(matcher, unseen, kind):
    trial, shared, threads = next(iter(trials(unseen, 1, 0, 0.0))), load_matcher(ModelSettings(), kind), set()
    shared.encoder.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    with ThreadPoolExecutor(1) as other:
        match = other.submit(trial.bind, shared).result().match(trial.query)
    assert match.map_T_base == trial.bind(matcher).match(trial.query).map_T_base
    assert len(threads) == 1


@pytest.fixture
def clock(monkeypatch):
    """A rhythm whose next beat is due at 101 s, and the time."""
    now_s, rhythm = [0.0], threaded.Rhythm()
    monkeypatch.setattr(threaded, "monotonic", lambda: now_s[0])
    for now_s[0] in (1.0, 51.0):
        with rhythm.beat():
            pass
    return rhythm, now_s


@pytest.mark.parametrize(("at_s", "length_s"), [(52.0, 40.0), (101.5, 60.0), (101.05, 1.0)])
def test_work_goes_ahead_if_it_fits_or_the_beat_fails_to_come(clock, at_s, length_s):
    rhythm, now_s = clock
    now_s[0] = at_s
    work = threading.Thread(target=rhythm.wait_for_gap, args=[length_s], daemon=True)
    work.start()
    work.join(20)
    assert not work.is_alive()


def test_work_that_would_delay_a_beat_follows_it(clock):
    rhythm, _ = clock
    work = threading.Thread(target=rhythm.wait_for_gap, args=[60.0], daemon=True)
    work.start()
    work.join(0.5)
    with rhythm.beat():
        work.join(0.1)
        assert work.is_alive()
    work.join(20)
    assert not work.is_alive()
