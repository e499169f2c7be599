from setuptools import find_packages, setup

setup(
    name="crossview_ros",
    version="0.1.0",
    packages=find_packages(include=["crossview_ros*"]),
    entry_points={"console_scripts": ["crossview = crossview_ros.cli.main:main"]},
)
