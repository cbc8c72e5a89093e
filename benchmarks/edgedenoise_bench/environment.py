"""The hardware and the library versions that a benchmark ran on."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

from edgedenoise_runtime import __version__

LIBRARIES = ("numpy", "opencv-python-headless", "onnxruntime", "openvino", "ai-edge-litert", "ethos-u-vela")
# Linux's flags for the SIMD extensions that determine INT8 speed, and their vendors' names.
SIMD_EXTENSIONS = {
    "avx2": "AVX2",
    "avx_vnni": "AVX-VNNI",
    "avx512bw": "AVX-512",
    "avx512_vnni": "AVX-512 VNNI",
    "amx_int8": "AMX",
    "neon": "Neon",
    "asimd": "Neon",
    "asimddp": "DotProd",
    "i8mm": "I8MM",
    "sve": "SVE",
}


def describe_cpu(cpuinfo: str) -> dict[str, str]:
    """Extract the CPU's name and instruction set from `cpuinfo`, the text of /proc/cpuinfo. It may be empty."""
    fields = dict(re.findall(r"^(model name|flags|Features)\s*: (.*)$", cpuinfo, re.MULTILINE))
    flags = fields.get("flags", fields.get("Features", "")).split()
    extensions = [name for flag, name in SIMD_EXTENSIONS.items() if flag in flags]
    return {
        "cpu": fields.get("model name") or platform.processor() or platform.machine(),
        "instruction_set": ", ".join(extensions) or platform.machine(),
    }


def describe_environment() -> dict[str, Any]:
    cpuinfo_path = Path("/proc/cpuinfo")
    versions = {
        distribution.name.lower().replace("_", "-"): distribution.version
        for distribution in importlib.metadata.distributions()
        if distribution.name
    }
    return {
        **describe_cpu(cpuinfo_path.read_text() if cpuinfo_path.exists() else ""),
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        "edgedenoise": __version__,
        "libraries": {name: versions[name] for name in LIBRARIES if name in versions},
    }
