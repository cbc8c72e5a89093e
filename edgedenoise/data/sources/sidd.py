"""The raw files of the Smartphone Image Denoising Dataset (Abdelhamed et al., 2018).

Each is a MATLAB 7.3 file whose variable x is a mosaic in 0..1, with the black level removed. Its directory is named
like 0052_002_S6_01600_01000_5500_N, where the third field is the phone.
"""

from pathlib import Path

import numpy as np

from edgedenoise_runtime.errors import Error, import_optional
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.isp import lut
from edgedenoise_runtime.physics.bayer import Order
from edgedenoise_runtime.sensor import Sensor, check_size

# The dataset's bayer_patterns.csv.
BAYER_ORDERS: dict[str, Order] = {"GP": "BGGR", "IP": "RGGB", "S6": "GRBG", "N6": "BGGR", "G4": "BGGR"}


def read_sidd_frame(path: Path) -> RawFrame:
    h5py = import_optional("h5py", "train")
    phone = next((field for field in path.parent.name.split("_") if field in BAYER_ORDERS), None)
    if phone is None:
        codes = ", ".join(BAYER_ORDERS)
        raise Error(f"the directory's name has none of SIDD's phone codes ({codes}), so the Bayer order is unknown")
    try:
        with h5py.File(path, "r") as file:
            check_size(*file["x"].shape)
            # MATLAB stores arrays in column-major order.
            mosaic = np.asarray(file["x"], np.float32).T
    except (OSError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"not a MATLAB 7.3 file with a mosaic named x ({error})") from error
    if not np.isfinite(mosaic).all() or mosaic.max() > 1.5:
        raise Error("its values are not in 0..1, as SIDD's are")
    return RawFrame(lut.quantize_to_uint16(mosaic), Sensor(bayer=BAYER_ORDERS[phone], bits=16))
