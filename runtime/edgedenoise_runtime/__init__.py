"""The part of edgedenoise that runs on a camera. It never imports torch or onnx."""

import os

# These libraries send telemetry unless it is disabled before they are imported.
for _name in ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "NNCF_CI", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_name, "1")

__version__ = "0.4.0"
