"""The localizer, on live topics or a bag. It imports nothing of ours, as `ros2 launch` runs outside any venv."""

import sys
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory, get_packages_with_prefixes
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch_ros.actions import Node

PACKAGE = "crossview_ros"
CONFIG = Path(get_package_share_directory(PACKAGE), "config")
ARGUMENTS = {
    "imagery": ("", "A file, a folder, a URL template or a preset. Empty leaves it to the parameter file."),
    "image": ("", "An Image or CompressedImage topic, or several with commas between. Empty finds a lone one."),
    "camera_info": ("", "The CameraInfo topic of each image. Empty takes the one beside it."),
    "fix": ("", "A NavSatFix topic. Empty finds a lone one."),
    "odom": ("", "An Odometry topic. Empty finds a lone one, if any. `none` takes motion from the images."),
    "params_file": (str(CONFIG / "localize.yaml"), "The node's parameters."),
    "namespace": ("", "For the node, its default topics and RViz."),
    "use_sim_time": ("false", "Follow /clock. A bag turns it on."),
    "rviz": ("false", "Open RViz."),
    "bag": ("", "A bag to play into the node."),
}
LAUNCH_OWN = ("launch-prefix", "launch-prefix-filter", "emulate_tty", "sigterm_timeout", "sigkill_timeout")


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])


def nodes(context):
    given = context.launch_configurations
    settings = settings_among(given)
    if PACKAGE in sys.argv:  # otherwise another package includes this file, and has arguments of its own
        refuse_unknown(context.argv, known=[*ARGUMENTS, *LAUNCH_OWN, *settings])
    params_file = Path(given["params_file"]).expanduser()
    if not params_file.is_file():  # launch_ros would only warn, and start with the defaults
        raise RuntimeError(f"params_file {params_file} does not exist; start from a copy of {CONFIG}/localize.yaml")
    rviz = IfCondition(given["rviz"]).evaluate(context)
    if rviz and "rviz2" not in get_packages_with_prefixes():  # launch would stop later, and leave our node running
        raise RuntimeError("RViz is not installed; install ros-$ROS_DISTRO-rviz2, or give rviz:=false")
    clock = {"use_sim_time": bool(given["bag"]) or IfCondition(given["use_sim_time"]).evaluate(context)}

    def stop(event, context):
        if context.is_shutdown:
            return None
        if event.returncode:
            raise RuntimeError(f"{event.process_name} stopped; its last line says why")
        return None if rviz else Shutdown(reason=f"{event.process_name} has finished")

    def ours(executable, name, parameters):
        return Node(
            package=PACKAGE,
            executable=executable,
            name=name,
            namespace=given["namespace"] or "/",
            parameters=[str(params_file), settings | parameters],
            remappings=list(remappings(given)),
            output="screen",
            on_exit=stop,
        )

    actions = [ours("localizer", "crossview", clock)]
    if given["bag"]:
        actions.append(ours("bag_player", "bag_player", {"bag": given["bag"], "use_sim_time": False}))
    if rviz:
        actions.append(
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=given["namespace"],
                arguments=["-d", str(CONFIG / "localize.rviz")],
                parameters=[clock],
                on_exit=Shutdown(reason="RViz was closed"),
            )
        )
    return actions


def settings_among(given):
    """Arguments such as `robot.base_frame:=chassis`. The node checks their names and values."""
    groups = yaml.safe_load((CONFIG / "localize.yaml").read_bytes())["/**"]["ros__parameters"]
    settings = {name: value for name, value in given.items() if "." in name and name.partition(".")[0] in groups}
    return settings | ({"imagery.source": given["imagery"]} if given["imagery"] else {})


def refuse_unknown(words, known):
    """`ros2 launch` would ignore them, and with a mistyped `imagery` the node would ask a provider for tiles."""
    for name in (word.partition(":=")[0] for word in words):
        if name not in known:
            raise RuntimeError(
                f"unknown argument {name!r}; give one of {', '.join(ARGUMENTS)}, or a setting such as robot.base_frame"
            )


def remappings(given):
    """`image:=/front,/rear` remaps the node's `image` and `image_2`."""
    for name in ("image", "camera_info", "fix", "odom"):
        for index, topic in enumerate(given[name].split(",")):
            if topic.strip():
                yield f"{name}_{index + 1}" if index else name, topic.strip()
