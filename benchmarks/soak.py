"""The live node on a looping drive with dropped, late and corrupt messages and a flaky tile server.

RViz's topics are subscribed to. Run `make test` once first. The last line is JSON, and the exit status says whether
the node lived, kept its pose and held its memory.
"""

import argparse
import copy
import json
import math
import sys
import time
from collections import Counter

import live_node  # first, as it sets up ROS

# isort: split
import numpy as np

SHARES = {"dropped": 0.05, "late": 0.05, "corrupt": 0.02, "clean": 0.88}
MAX_GROWTH_MB = 30.0


def corrupted(topic, message, rng):
    message, variant = copy.deepcopy(message), rng.integers(3)
    if topic == "/tf":
        message.transforms[0].transform.translation.x = math.nan
    elif variant == 0:
        message.header.stamp.sec = int(rng.integers(2**31))
    elif topic.endswith("compressed"):
        message.data = message.data[: rng.integers(len(message.data))] if variant == 1 else message.data[::-1]
    elif topic.endswith("camera_info"):
        message.k[0] = (0.0, math.nan)[variant - 1]
    elif topic.endswith("fix"):
        message.latitude = (math.nan, message.latitude + 1.0)[variant - 1]
    else:
        message.pose.pose.position.x = (math.nan, 1e6)[variant - 1]
    return message


def abused(records, rng, counts):
    for time_s, topic, message in records:
        fate = rng.choice(list(SHARES), p=list(SHARES.values()))
        counts[str(fate)] += 1
        if fate != "dropped":
            delay_s = rng.exponential(0.3) if fate == "late" else 0.0
            yield time_s + delay_s, topic, corrupted(topic, message, rng) if fate == "corrupt" else message


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30.0)
    minutes = parser.parse_args().minutes
    drive, records = live_node.record(320, 180, length_m=150.0, speed_m_s=3.0, frame_rate_hz=4.0)
    rng, counts, laps = np.random.default_rng(0), Counter(), []
    with live_node.started(drive, records) as trial:
        trial.watch_like_rviz()
        end_s = time.monotonic() + 60 * minutes
        while time.monotonic() < end_s:
            trial.tiles.fail(str(rng.choice(["500", "429", "reset", "truncated"])), times=3)
            trial.play(sorted(abused(records, rng, counts), key=lambda record: record[0]))
            laps.append((trial.memory_mb("VmRSS"), trial.error_m()))
            print(f"lap {len(laps)}: {laps[-1][0]:.0f} MB, {laps[-1][1]:.2f} m, {trial.robot.status}", flush=True)
        matches = int(trial.robot.values["matches"])
    memory_mb, errors_m = np.array(laps).T
    _, early_mb, _, late_mb = (np.median(quarter) for quarter in np.array_split(memory_mb, 4))
    figures = {
        "minutes": minutes,
        "laps": len(laps),
        "messages": counts,
        "matches": matches,
        "second_quarter_mb": round(early_mb),
        "last_quarter_mb": round(late_mb),
        "lap_end_error_median_m": round(np.median(errors_m), 2),
        "lap_end_error_max_m": round(errors_m.max(), 2),
        "exit_status": trial.process.returncode,
    }
    print(json.dumps(figures))
    sys.exit(int(bool(trial.process.returncode or late_mb - early_mb > MAX_GROWTH_MB or np.median(errors_m) > 1.0)))


if __name__ == "__main__":
    main()
