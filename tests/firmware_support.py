"""A stub network, and helpers that build a firmware kit and call its C library."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgedenoise_export.firmware import kit
from edgedenoise_runtime.backends.base import Backend
from edgedenoise_runtime.contract import Contract, StateSpec, TensorSpec
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.sensor import Sensor

STRICT_FLAGS = "-std=c99 -Wall -Wextra -pedantic -Werror"
FORMATS = {"raw": 0, "nv12": 1, "srgb8": 2}


def needs_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


needs_compiler = needs_programs("make", "cc")


class StubBackend(Backend):
    """A recurrent function that uses every output code. Tiles disagree in their overlap."""

    name, device = "stub", "CPU"

    def __init__(self, sensor, dtype="uint8", layout="NHWC", cells=(4, 4), tile_size=None, **fields):
        def create_spec(cell):
            return TensorSpec(cell, dtype, float(np.float32(1 / 255)), int(np.iinfo(dtype).min), layout)

        input_spec = create_spec(cells[0])
        states = (
            StateSpec(
                name="mean", output_name="next_mean", channels=cells[0] ** 2, tensor=input_spec, holds_input=True
            ),
            StateSpec(name="state", output_name="next_state", channels=20, tensor=create_spec(8)),
        )
        defaults = {"input_curve": "signed_sqrt", "states": states, "overlap": 8, "tile_pixels": 10**7}
        self.contract = Contract(
            domain="raw",
            curve="sqrt",
            precision="int8",
            input=input_spec,
            output=create_spec(cells[1]),
            multiple=8,
            size=tile_size,
            sensor=sensor,
            **defaults | fields,
        )

    def run(self, inputs):
        contract, zero_point = self.contract, self.contract.input.zero_point
        codes = {name: tensor.astype(int) - zero_point for name, tensor in inputs.items()}
        mean = (codes["cells"] + codes.get("mean", codes["cells"])) // 2
        pixels = bayer.depth_to_space(mean, contract.input.cell)
        colours = pixels * ([3, 5, 7] if contract.output_format == "rgb" else [3])
        outputs = {"clean": bayer.space_to_depth(colours, contract.output.cell)}
        if contract.states:
            outputs |= {"next_mean": mean, "next_state": codes["state"] + pixels[:, ::8, ::8] + np.arange(20)}
        for tensor in outputs.values():
            tensor += np.add.outer(np.arange(tensor.shape[1]), 2 * np.arange(tensor.shape[2]))[..., None]
        return {name: (tensor % 256 + zero_point).astype(contract.input.dtype) for name, tensor in outputs.items()}


def create_sensor(size=(78, 68), bits=12, **fields):
    return Sensor.load("os04a10", size=size, bits=bits, **fields)


def write_stub_kit(directory, backend):
    model_path = directory / "stub.onnx"
    directory.mkdir(exist_ok=True)
    model_path.write_bytes(b"stub")
    for name, content in kit.generate_kit_files(backend, model_path, 0).items():
        (directory / name).write_bytes(content)
    return directory


def run_make(directory, *arguments):
    return subprocess.run(["make", "-s", "-C", directory, *arguments], capture_output=True, text=True)


def assert_make_succeeds(directory, *arguments):
    result = run_make(directory, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def list_library_sources(directory):
    return sorted(Path(directory).glob("edgedenoise_*.c"))


class Settings(ctypes.Structure):
    _fields_ = (
        ("black_levels", ctypes.c_uint32 * 4),
        ("white_level", ctypes.c_uint32),
        ("digital_gain", ctypes.c_uint32),
        ("max_input_gain", ctypes.c_uint32),
        ("white_balance_gains", ctypes.c_uint32 * 3),
        ("ccm", ctypes.c_int32 * 9),
        ("bayer_bits", ctypes.c_int),
        ("monochrome", ctypes.c_bool),
    )


class Frame(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride_bytes", ctypes.c_size_t), ("defective_lines", ctypes.c_uint))


class Image(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_int),
        ("data", ctypes.c_void_p),
        ("stride_bytes", ctypes.c_size_t),
        ("chroma_data", ctypes.c_void_p),
        ("chroma_stride_bytes", ctypes.c_size_t),
        ("seams", ctypes.c_void_p),
    )


class KitLibrary:
    """The kit of `backend`, as a shared library. Methods return the C function's status."""

    def __init__(self, directory, backend):
        self.backend, self.directory = backend, write_stub_kit(directory, backend)
        library_path = directory / "libkit.so"
        command = ["cc", *STRICT_FLAGS.split(), "-O1", "-shared", "-fPIC", *list_library_sources(directory)]
        subprocess.run([*command, "-o", library_path], check=True)
        self.functions = ctypes.CDLL(str(library_path))
        self.context = np.zeros(2**17, np.uint32)

    def call(self, name, *arguments):
        def convert(argument):
            if isinstance(argument, np.ndarray):
                return ctypes.c_void_p(argument.ctypes.data)
            return ctypes.byref(argument) if isinstance(argument, ctypes.Structure) else argument

        return getattr(self.functions, name)(*map(convert, arguments))

    def configure(self, **changes):
        """Apply the default settings with `changes`, which are real numbers."""
        settings = Settings.from_buffer_copy(Settings.in_dll(self.functions, "edn_default_settings"))
        for name, value in changes.items():
            if name not in ("bayer_bits", "monochrome"):
                value = np.rint(np.multiply(value, 65536)).astype(int)
                value = tuple(value.ravel().tolist()) if value.ndim else int(value)
            setattr(settings, name, value)
        return self.call("edn_configure", self.context, settings)

    def init_frame(self, rows):
        frame = Frame()
        assert self.call("edn_init_frame", frame, rows, ctypes.c_size_t(rows.strides[0])) == 0
        return frame

    def describe_image(self, output, rows):
        """Describe the array `rows`, in which NV12's chroma follows its luma."""
        stride, height = rows.strides[0], self.backend.contract.sensor.size[1]
        return Image(FORMATS[output], rows.ctypes.data, stride, rows.ctypes.data + height * stride, stride)
