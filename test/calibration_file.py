"""A camera as the file that camera_calibration would save for it."""

import numpy as np
import yaml


def write_calibration(path, camera):
    def matrix(values):
        rows, columns = np.atleast_2d(values).shape
        return {"rows": rows, "cols": columns, "data": np.ravel(values).astype(float).tolist()}

    fields = {
        "image_width": int(camera.width),
        "image_height": int(camera.height),
        "camera_name": "camera",
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": camera.model,
        "distortion_coefficients": matrix(camera.distortion),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4)),
    }
    path.write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None), encoding="utf-8")
