"""Packaging for pip and colcon alike. It is not in pyproject.toml because Humble's setuptools cannot read that."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "crossview_ros"


def shared(folder, pattern):
    return f"share/{NAME}/{folder}", sorted(str(path) for path in Path(folder).glob(pattern))


setup(
    name=NAME,
    version="0.1.0",
    description="Lane-level global localization from a camera, a GNSS prior and aerial imagery.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={"": ["*.safetensors", "*.html", "*.jinja", "*.css", "*.js", "*.json", "*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        shared("launch", "*.launch.py"),
        shared("config", "*.*"),
    ],
    # Lower bounds only, so that pip keeps a torch or NumPy that is already there, such as a Jetson's own.
    install_requires=[
        "backports.zstd; python_version < '3.14'",
        "gtsam>=4.3a1",  # the newest for Python 3.10, and the only line with aarch64 wheels there
        "httpx>=0.26",
        "huggingface_hub>=0.24",
        "jinja2>=3.0",
        "numpy>=1.26",
        # OpenCV 5 would bring NumPy 2, under which JetPack 6's torch cannot take arrays.
        "numpy<2; python_version == '3.10' and platform_machine == 'aarch64'",
        "opencv-python-headless>=4.10",
        "pillow>=10",
        "pyproj>=3.6",
        "pyyaml>=5.4",
        "rasterio>=1.4",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.13",
        "torch>=2.3",
        "typer>=0.15",
    ],
    extras_require={"train": ["onnx", "onnxruntime", "onnxscript", "tensorboard", "transformers"]},
    entry_points={
        "console_scripts": [
            f"crossview = {NAME}.cli.main:main",
            f"localizer = {NAME}.node.main:localizer",
            f"bag_player = {NAME}.node.main:bag_player",
        ]
    },
)
