"""A simulated drive through the real node, shown in RViz. It needs no robot, key or data set."""

import tempfile
from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription, LogInfo
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.substitutions import ExecutableInPackage


def generate_launch_description():
    folder = tempfile.TemporaryDirectory(prefix="crossview_demo_")  # lives as long as `localize`, which holds it

    def localize(event, context):
        if context.is_shutdown:
            return None
        if event.returncode:
            raise RuntimeError("the simulation failed; its last line says why")
        return IncludeLaunchDescription(
            PythonLaunchDescriptionSource(str(Path(__file__).with_name("localize.launch.py"))),
            launch_arguments={"bag": f"{folder.name}/bag", "imagery": f"{folder.name}/imagery.tif"}.items(),
        )

    crossview = ExecutableInPackage(executable="crossview", package="crossview_ros")
    return LaunchDescription(
        [
            DeclareLaunchArgument("rviz", default_value="true", description="Open RViz."),
            LogInfo(msg="Simulating a drive, which takes about 20 s."),
            ExecuteProcess(cmd=[crossview, "simulate", "--out", folder.name], on_exit=localize),
        ]
    )
