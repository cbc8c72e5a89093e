"""The architectures, by name."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import GenericAlias
from typing import Any

from edgedenoise_runtime import serialization
from edgedenoise_runtime.errors import Error, check_choice

from .base import Network
from .edge import Edge
from .edge_video import EdgeVideo
from .restormer import Restormer
from .scunet import SCUNet
from .thunder import Thunder
from .unet import UNet

ARCHITECTURES: dict[str, Callable[..., Network]] = {
    "edge": Edge,
    "edge-lite": functools.partial(
        Edge, widths=(48, 48, 64), down=("", "3-48-1", "3-64-3 3-64-3"), up=("", "2-64-2"), lapped=(16, 96)
    ),
    "edge-hq": functools.partial(
        Edge,
        widths=(64, 64, 64),
        down=("", "3-64-1 3-64-1", "3-32-3 3-32-3 3-32-3 2-128-2 2-128-2"),
        up=("2-96-2 2-32-2", "2-96-2 2-128-2"),
        lapped=(16, 128),
    ),
    "edge-video": EdgeVideo,
    "edge-video-lite": functools.partial(
        EdgeVideo,
        widths=(32, 64),
        lapped_widths=(64,),
        encoder="3-32-1",
        bottleneck="3-32-3 3-32-3",
        decoder="2-32-2",
        frame_channels=32,
        encode_average=False,
    ),
    "scunet": SCUNet,
    "scunet-2": functools.partial(SCUNet, blocks=2),
    "scunet-1": functools.partial(SCUNet, blocks=1),
    "restormer": Restormer,
    "unet": UNet,
    "thunder": Thunder,
    "thunder-2": functools.partial(Thunder, blocks=2),
}
MAX_WIDTH, MAX_BLOCKS = 512, 32
WIDTH_OPTION_SUFFIXES = ("width", "widths", "channels", "lapped", "heads")


def resolve_options(architecture: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with every default filled in, so that a later change of defaults cannot affect a checkpoint."""
    check_choice("architecture", architecture, ARCHITECTURES)
    defaults = {name: p.default for name, p in inspect.signature(ARCHITECTURES[architecture]).parameters.items()}
    resolved = dict(defaults)
    for name, value in options.items():
        check_choice(f"{architecture} option", name, defaults)
        default = defaults[name]
        option_type: Any = GenericAlias(tuple, (type(default[0]), ...)) if isinstance(default, tuple) else type(default)
        resolved[name] = serialization.deserialize(option_type, value, f"option {name}")
        minimum, maximum = (1, MAX_WIDTH) if name.endswith(WIDTH_OPTION_SUFFIXES) else (0, MAX_BLOCKS)
        entries = resolved[name] if isinstance(default, tuple) else [resolved[name]]
        counts = [len(entry.split()) if isinstance(entry, str) else entry for entry in entries]
        if not all(minimum <= count <= maximum for count in counts):
            raise Error(f"option {name} must be from {minimum} to {maximum}, not {value}")
    return resolved


def build_network(architecture: str, options: Mapping[str, Any]) -> Network:
    resolved = resolve_options(architecture, options)
    return ARCHITECTURES[architecture](**resolved)
