import json
import os
from dataclasses import dataclass

import cv2
import hypothesis
import pytest
import torch

import edgedenoise
from edgedenoise.cli import main
from edgedenoise_export.onnx_graph import builder
from export_support import trace_network_once
from support import create_test_image

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=80)
hypothesis.settings.load_profile("seeded")
# The tests run in parallel processes, so each uses one thread.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(scope="session", autouse=True)
def _cache_traces():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(builder, "trace_network", trace_network_once)
        yield


@pytest.fixture(scope="session")
def runtime():
    return edgedenoise.Runtime(sensor="os04a10")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for index in range(6):
        cv2.imwrite(str(directory / f"{'ab'[index % 2]}-{index}.png"), create_test_image(96, 128, index)[..., ::-1])
    return directory


@dataclass
class CliResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def fails_with(self, text):
        return self.code == 1 and text in self.err.splitlines()[-1]


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process. It splits strings at spaces, but not paths."""

    def run_command(*parts):
        arguments = [
            argument for part in parts for argument in (part.split() if isinstance(part, str) else [str(part)])
        ]
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        return CliResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
