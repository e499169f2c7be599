"""Makes ROS's own message objects by name, as `bags.bag_message` makes rosbags'."""

from __future__ import annotations

import array
import importlib
from typing import Any

import numpy as np

from crossview_ros.messages.fields import Message


def ros_message(kind: str, /, **fields: Any) -> Message:
    """`kind` is as "geometry_msgs/Point"."""
    package, name = kind.split("/")
    if isinstance(fields.get("data"), np.ndarray):  # any other sequence is checked byte by byte
        fields["data"] = array.array("B", fields["data"].tobytes())
    if name == "DiagnosticStatus":
        fields["level"] = bytes([fields["level"]])
    return getattr(importlib.import_module(f"{package}.msg"), name)(**fields)
