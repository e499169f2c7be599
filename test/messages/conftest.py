import pytest
from bag_kit import Robot

from crossview_ros.messages.bags import bag_message
from crossview_ros.messages.building import ros_message


@pytest.fixture(params=[bag_message, ros_message], ids=["bag", "rclpy"])
def robot(request):
    """Every case runs on the messages of a bag and on those of the live node."""
    return Robot(request.param)
