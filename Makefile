PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)

.PHONY: setup demo test lint reference

setup: .venv/.installed

demo: setup
	.venv/bin/crossview demo

# Each test process gets one core, which is quicker than torch's threads contending for all of them.
test: lint $(if $(ROS_DISTRO),,.venv/.ros_wheels)
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

# Rewrites config/localize.yaml and the parameter tables of docs/reference.md from the settings.
reference: setup
	.venv/bin/python -m crossview_ros.node.reference

.venv/.installed: setup.py test/requirements.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install -r test/requirements.txt -e '.[train]'
	touch $@

# Stands in for a ROS installation. tf2_msgs has no wheel, so it is built into the venv beside the others.
.venv/.ros_wheels: test/ros_wheels/requirements.txt | setup
	.venv/bin/pip install --quiet -r $<
	AMENT_PREFIX_PATH="$(VENV)" cmake -S test/ros_wheels/tf2_msgs -B .venv/build --log-level ERROR -Wno-dev \
		-DBUILD_TESTING=OFF -DCMAKE_PREFIX_PATH="$(VENV)" -DCMAKE_INSTALL_PREFIX="$(VENV)" \
		-DPython3_EXECUTABLE="$(VENV)/bin/python"
	AMENT_PREFIX_PATH="$(VENV)" cmake --build .venv/build --parallel 2 --target install > .venv/build/log
	touch $@
