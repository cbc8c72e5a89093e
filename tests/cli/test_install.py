import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from edgedenoise import Runtime
from edgedenoise_runtime import bundled
from support import GAINS, ROOT, compute_psnr, create_test_image, simulate_raw_frame

PLAIN_PYTHON, BOARD_PYTHON = (ROOT / f".venv-{name}/bin/python" for name in ("demo", "board"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The built wheel, unpacked."""
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", directory, ROOT], check=True, capture_output=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory)
    return directory


def run_in_environment(python, wheel, code):
    if not python.exists():
        pytest.skip(f"{python} is absent; make test creates it")
    prelude = f"import sys; sys.path.insert(0, {str(wheel)!r}); import edgedenoise, numpy as np\n"
    check = f"\nassert sys.modules['edgedenoise_runtime'].__file__.startswith({str(wheel)!r})"
    return subprocess.run([python, "-c", prelude + check + "\n" + code], capture_output=True, text=True)


def test_plain_install_runs_and_benchmarks_without_torch_or_onnx(wheel):
    np.save("raw.npy", simulate_raw_frame(create_test_image()))
    code = """
from importlib.util import find_spec
assert not find_spec("torch") and not find_spec("onnx")
np.save("rgb.npy", edgedenoise.Runtime().process(np.load("raw.npy"), "thesis"))
from edgedenoise.cli import main
main(["bench", "--size", "128x128", "--frames", "5"])
"""
    result = run_in_environment(PLAIN_PYTHON, wheel, code)
    assert "p99" in result.stdout, result.stderr
    assert compute_psnr(np.load("rgb.npy"), create_test_image()) > 28
    assert (
        'pip install ".[export]"'
        in run_in_environment(PLAIN_PYTHON, wheel, "from edgedenoise.cli import main; main(['export'])").stderr
    )


def test_runtime_runs_on_board_python(cli, wheel):
    assert cli("export --int8 --target tflite --size 96x64 -o x.tflite").code == 0
    np.save("raw.npy", simulate_raw_frame(create_test_image()))
    code = """
import cv2, importlib.util
assert np.__version__[:4] == "1.26" and cv2.__version__[0] == "4" and not importlib.util.find_spec("onnxruntime")
cv2.imwritemulti("raw.tif", [np.load("raw.npy")] * 2)
_, frame = edgedenoise.read_frames("raw.tif", bits=16)
np.save("rgb.npy", edgedenoise.Runtime("x.tflite").process(frame, "thesis"))
"""
    result = run_in_environment(BOARD_PYTHON, wheel, code)
    assert result.returncode == 0, result.stderr
    assert compute_psnr(np.load("rgb.npy"), Runtime("x.tflite").process(np.load("raw.npy"), GAINS)) > 40


def test_help_does_not_import_large_libraries():
    code = "import sys, edgedenoise.cli; print(sorted({'numpy', 'cv2', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_wheel_contains_data_files_within_size_limit(wheel):
    weights = list(Path(wheel, "edgedenoise_runtime/weights").iterdir())
    assert {path.name for path in weights} == {path.name for path in bundled.WEIGHTS_DIRECTORY.iterdir()}
    assert sum(path.stat().st_size for path in weights) < 40e6
    assert (wheel / "edgedenoise/recipes/edge.toml").exists()
    kit_sources = [path.relative_to(ROOT / "export") for path in ROOT.glob("export/**/*.[ch]")]
    assert kit_sources and all((wheel / path).exists() for path in kit_sources)
