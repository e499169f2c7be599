"""The only code that imports rclpy: the localizer node, the bag player and a listener for `doctor`."""
