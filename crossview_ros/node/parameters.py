"""Settings as ROS parameters."""

from __future__ import annotations

import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from crossview_ros.errors import CrossviewError
from crossview_ros.settings import Settings
from crossview_ros.settings.files import read_settings_file
from crossview_ros.settings.loading import SPECS, Spec, build_settings, flatten
from crossview_ros.settings.redaction import shown


def read_settings(node: Node) -> Settings:
    """Check what the node was given, then declare every setting with its description and range."""
    # rclpy's public way to list these would broadcast them, with any provider's key, on /parameter_events.
    given = {key: "" if given.value is None else given.value for key, given in node._parameter_overrides.items()}
    _check_files_apply(node, given)
    settings = build_settings(given)
    for key, value in flatten(settings).items():
        node.declare_parameter(key, shown(value), _descriptor(SPECS[key]), ignore_override=True)
    return settings


def _check_files_apply(node: Node, given: dict[str, object]) -> None:
    """ROS silently skips a section whose name or namespace is not the node's."""
    for path in (Path(value) for flag, value in pairwise(sys.argv) if flag == "--params-file"):
        written: dict[str, object] = {}
        with suppress(CrossviewError):  # ROS has read it, so it is a file for other nodes or for several robots
            written = read_settings_file(path)
        if skipped := [key for key in written if key in SPECS and key not in given]:
            raise CrossviewError(
                f"{path} sets {skipped[0]} for another node than {node.get_fully_qualified_name()}; "
                "name its section '/**:'"
            )


def _descriptor(spec: Spec) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=spec.description, additional_constraints=", ".join(spec.choices), read_only=True
    )
    if spec.limits and not spec.is_list:
        low, high = map(spec.kind, spec.limits)
        if spec.kind is int:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor
