import os
import subprocess
import sys
import sysconfig
from contextlib import closing
from types import SimpleNamespace

import domain_coordinator
import pytest
from ros_harness import Robot


@pytest.fixture(scope="session", autouse=True)
def ros_log_folder(tmp_path_factory):
    os.environ["ROS_LOG_DIR"] = str(tmp_path_factory.mktemp("ros_log"))


@pytest.fixture(scope="module")
def domain_id():
    """/tf and /diagnostics are global, so tests that run side by side each take a domain."""
    with domain_coordinator.domain_id() as free:
        yield free


@pytest.fixture
def robot(domain_id):
    with closing(Robot(domain_id)) as robot:
        yield robot


@pytest.fixture(scope="session")
def installed(tmp_path_factory, pytestconfig):
    """The package as colcon installs it, and an environment in which that copy is the one imported."""
    workspace = tmp_path_factory.mktemp("workspace")
    build = [sys.executable, "-m", "colcon", "build", "--merge-install", "--paths", pytestconfig.rootpath]
    subprocess.run(build, cwd=workspace, check=True)
    prefix = workspace / "install"
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": prefix})
    search_path = os.pathsep.join(filter(None, [packages, os.environ.get("PYTHONPATH")]))
    return SimpleNamespace(
        executables=prefix / "lib" / "crossview_ros",
        share=prefix / "share" / "crossview_ros",
        packages=packages,
        environment=lambda: os.environ | {"PYTHONPATH": search_path},
    )
