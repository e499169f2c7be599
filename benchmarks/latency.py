"""The live node under a 30 Hz 1280×720 camera: latency, memory and CPU. Run `make test` once first.

The drive is played in laps, so start-up, map encoding and the first wide search all count. The last line is JSON.
"""

import argparse
import json
import time
from array import array

import live_node  # first, as it sets up ROS

# isort: split
import cv2
import numpy as np
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Image

from crossview_ros.messages.fields import stamp_ns


def uncompressed(time_s, topic, message):
    if not topic.endswith("/compressed"):
        return time_s, topic, message
    bgr = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR)
    layout = {"height": len(bgr), "width": bgr.shape[1], "encoding": "bgr8", "step": bgr.strides[0]}
    image = Image(header=message.header, data=array("B", bgr.tobytes()), **layout)
    return time_s, topic.removesuffix("/compressed"), image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raw", action="store_true", help="send bgr8 images instead of JPEG")
    parser.add_argument("--rviz", action="store_true", help="subscribe to every output")
    parser.add_argument("--laps", type=int, default=6)
    parser.add_argument("--length-m", type=float, default=100.0)
    options = parser.parse_args()
    drive, records = live_node.record(1280, 720, length_m=options.length_m, speed_m_s=5.0, frame_rate_hz=30.0)
    records = [uncompressed(*each) for each in records] if options.raw else records
    sent_s, delays_ms, errors_m = {}, [], []

    def sending(topic, message):
        if topic == "/odom":
            sent_s[stamp_ns(message.header.stamp)] = time.monotonic()

    def answered(message):
        if (then_s := sent_s.pop(stamp_ns(message.header.stamp), None)) is not None:
            delays_ms.append(1000 * (time.monotonic() - then_s))

    with live_node.started(drive, records) as trial:
        trial.robot.listen("/crossview/odometry", Odometry, keep=answered)
        if options.rviz:
            trial.watch_like_rviz()
        start_s, start_cpu_s = time.monotonic(), trial.cpu_s()
        for _ in range(options.laps):
            trial.play(records, sending)
            errors_m.append(round(trial.error_m(), 2))
        cores = (trial.cpu_s() - start_cpu_s) / (time.monotonic() - start_s)
        trial.robot.spin(1.5)
        reported = ("matches", "latency_median_ms", "latency_p99_ms", "images_skipped")
        figures = {name: float(trial.robot.values[name]) for name in reported} | {
            "images": options.laps * sum("image" in topic for _, topic, _ in records),
            "odometry_answered": round(len(delays_ms) / (options.laps * len(drive.stamps_ns)), 3),
            "odometry_delay_p99_ms": round(np.percentile(delays_ms, 99), 1),
            "odometry_delay_max_ms": round(max(delays_ms), 1),
            "peak_memory_mb": round(trial.memory_mb("VmHWM")),
            "cores": round(cores, 2),
            "last_errors_m": errors_m,
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
