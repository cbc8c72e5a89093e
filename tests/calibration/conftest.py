import pytest
from matplotlib.figure import Figure


@pytest.fixture(autouse=True)
def _skip_plot_rendering(request, monkeypatch):
    """Rendering takes most of a small calibration's time, so only tests that request `rendered_plots` do it."""
    if "rendered_plots" not in request.fixturenames:
        monkeypatch.setattr(Figure, "savefig", lambda self, path: path.write_bytes(b"plot"))


@pytest.fixture
def rendered_plots():
    pass
