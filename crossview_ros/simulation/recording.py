"""A simulated drive as the files that a real one leaves: a bag, imagery and truth."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from crossview_ros.drawing.pictures import encode
from crossview_ros.geometry.cameras import Camera
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.measurements import Fix, Frame, Measurement, Odometry
from crossview_ros.messages.bags import BagWriter, bag_message
from crossview_ros.messages.fields import Message
from crossview_ros.messages.outputs import Outputs
from crossview_ros.saving import save_table
from crossview_ros.simulation.drive import Drive

_OUTPUTS = Outputs(bag_message, "map", "base_link")


@dataclass(frozen=True)
class RecordedDrive:
    bag: Path
    imagery: Path
    truth: Path


def write_recording(
    folder: Path, drive: Drive, on_progress: Callable[[float], object] = lambda share: None
) -> RecordedDrive:
    """If it is interrupted, the bag holds the drive so far."""
    files = RecordedDrive(folder / "bag", folder / "imagery.tif", folder / "truth.csv")
    places = drive.frame.to_lat_lon(drive.poses[:, :2])
    rows = (
        [stamp_ns, f"{latitude:.9f}", f"{longitude:.9f}", f"{math.degrees(math.remainder(yaw_rad, math.tau)):.4f}"]
        for stamp_ns, (latitude, longitude), yaw_rad in zip(drive.stamps_ns, places, drive.poses[:, 2], strict=True)
    )
    save_table(files.truth, ["stamp_ns", "latitude", "longitude", "yaw_deg"], rows)
    rgb, grid = drive.scene.aerial()
    write_geotiff(files.imagery, rgb, drive.frame, grid)
    with BagWriter(files.bag) as writer:
        writer.write("/tf_static", int(drive.stamps_ns[0]), static_tf(drive.measurements), latched=True)
        for index, measurement in enumerate(drive.measurements):
            for topic, message in messages_of(measurement):
                writer.write(topic, measurement.stamp_ns - drive.fix_clock_ns * isinstance(measurement, Fix), message)
            on_progress((index + 1) / len(drive.measurements))
    return files


def static_tf(measurements: list[Measurement]) -> Message:
    mounts = {f"{each.camera_name}_optical": each.base_T_optical for each in measurements if isinstance(each, Frame)}
    if fix := next((each for each in measurements if isinstance(each, Fix)), None):
        mounts["gnss"] = np.eye(4)
        mounts["gnss"][:2, 3] = fix.antenna_xy
    stamp_ns = measurements[0].stamp_ns
    edges = [
        _OUTPUTS.edge(
            stamp_ns, "base_link", child, mount[:3, 3].tolist(), Rotation.from_matrix(mount[:3, :3]).as_quat()
        )
        for child, mount in mounts.items()
    ]
    return bag_message("tf2_msgs/TFMessage", transforms=edges)


def messages_of(measurement: Measurement) -> Iterator[tuple[str, Message]]:
    """What the sensor's driver would have published."""
    stamp_ns = measurement.stamp_ns
    if isinstance(measurement, Odometry):
        yield "/odom", _OUTPUTS.motion(stamp_ns, "odom", measurement.odom_T_base, np.zeros((3, 3)), np.zeros(3))
        yield "/tf", _OUTPUTS.tf(stamp_ns, [("odom", "base_link", measurement.odom_T_base)])
    elif isinstance(measurement, Fix):
        covariance = np.zeros((3, 3))
        if measurement.covariance is not None:
            covariance[:2, :2], covariance[2, 2] = measurement.covariance, 2 * measurement.covariance.trace()
        place = measurement.latitude, measurement.longitude, measurement.altitude_m
        yield "/gnss/fix", _OUTPUTS.nav_sat_fix(stamp_ns, "gnss", *place, covariance, int(measurement.sbas))
    elif isinstance(measurement, Frame):
        name = measurement.camera_name
        header = _OUTPUTS.header(stamp_ns, f"{name}_optical")
        data = np.frombuffer(encode(measurement.decode(), ".jpg"), np.uint8)
        yield f"/{name}/camera_info", camera_info(header, measurement.camera)
        image = bag_message(
            "sensor_msgs/CompressedImage", header=header, format="rgb8; jpeg compressed bgr8", data=data
        )
        yield f"/{name}/image_raw/compressed", image


def camera_info(header: Message, camera: Camera) -> Message:
    return bag_message(
        "sensor_msgs/CameraInfo",
        header=header,
        height=camera.height,
        width=camera.width,
        distortion_model=camera.model,
        d=np.array(camera.distortion, float),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=bag_message("sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
    )
