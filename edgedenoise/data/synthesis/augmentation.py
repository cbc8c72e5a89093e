"""The recipe's `[augment]` table."""

from dataclasses import dataclass

from edgedenoise_runtime.errors import Error


@dataclass(frozen=True)
class Augmentation:
    """Each `*_share` and `*_probability` is the probability that a scene gets that variation."""

    gain_db: tuple[float, float] = (0.0, 63.0)
    noisy_share: float = 0.6
    gaussian_noise: bool = False
    exposure_share: float = 0.55
    blur_share: float = 0.5
    colour_share: float = 0.5
    tint_share: float = 0.0
    defect_share: float = 0.2
    drawn_share: float = 0.08
    read_noise_electrons: tuple[float, float] = (0.5, 8.0)
    other_sensor_probability: float = 0.0
    pedestal_probability: float = 0.55
    monochrome_probability: float = 0.04
    camera_motion_probability: float = 0.45
    object_probability: float = 0.65

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith(("share", "probability")) and not 0 <= value <= 1:
                raise Error(f"augment.{name} must be from 0 to 1, not {value}")
        if not -20 <= self.gain_db[0] <= self.gain_db[1] <= 100:
            raise Error(f"augment.gain_db must be an ascending pair from -20 to 100, not {list(self.gain_db)}")
        if not 0 < self.read_noise_electrons[0] <= self.read_noise_electrons[1] <= 1000:
            raise Error("augment.read_noise_electrons must be an ascending pair above 0, up to 1000")
