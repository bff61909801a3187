from rlrun.core.records import Rollout
from rlrun.training import clock as clock_module
from rlrun.training.clock import Clock


def test_shares_and_speed_leave_out_compiling_and_what_happens_while_stopped(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(clock_module, "perf_counter", lambda: now[0])
    clock = Clock()
    clock.start()
    now[0] += 39
    rollout = Rollout(None, 50, [0], [], env_seconds=2.0, acting_seconds=1.0)
    clock.add_round(rollout, learning=36.0, compiling={"step": 30.0})
    with clock.timing("checkpoints"):
        now[0] += 1
    clock.stop()
    with clock.timing("checkpoints"):
        now[0] += 20

    assert clock.lap(50) == {
        "speed/steps_per_second": 5.0,
        "time/env": 0.2,
        "time/acting": 0.1,
        "time/learning": 0.6,
        "time/logging": 0.0,
        "time/checkpoints": 0.1,
    }
