"""The calling convention of a torch network: `network(cells, state=None) -> NetworkOutput`."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

State = dict[str, Tensor]


class NetworkOutput(NamedTuple):
    """All tensors are (batch, channels, rows, columns).

    `state` is the next call's state, keyed by `StateSpec.name`; it is empty for a single-frame network.
    `features` are the intermediate maps that losses may use.
    """

    image: Tensor
    state: State
    features: list[Tensor]


def run_sequence(network: Callable[..., NetworkOutput], cells: Tensor) -> NetworkOutput:
    """Run `network` on (frames, batch, channels, rows, columns) from a reset state, and return the last output.

    `cells` without the frame axis is a sequence of one frame.
    """
    first_frame, *other_frames = cells.unbind() if cells.ndim == 5 else [cells]
    output = network(first_frame)
    for frame in other_frames:
        output = network(frame, output.state)
    return output
