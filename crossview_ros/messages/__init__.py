"""Bags and ROS messages to and from plain values, once, for the node and replay alike."""
