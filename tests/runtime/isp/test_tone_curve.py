import numpy as np

from runtime_support import RAW, create_raw_frame
from support import GAINS, compute_max_abs_error


def test_built_in_curve_lifts_shadows_and_clips_no_highlight(runtime):
    ramp = np.tile(np.linspace(0, 65535, 512).astype(np.uint16), (4, 1))
    frame = create_raw_frame(ramp, monochrome=True)
    plain, lifted = (
        runtime.process(frame, strength=0, output="srgb16", tone_curve=curve)[0, :, 0].astype(int)
        for curve in (None, "lift-shadows")
    )
    assert (lifted[1:20] > 1.5 * plain[1:20]).all()
    assert (np.diff(lifted) > 0).all()
    assert (lifted[0], lifted[-1]) == (0, 65535)


def test_lut_maps_encoded_values_and_the_option_overrides_the_profile(runtime):
    plain, frame = runtime.process(RAW, GAINS), create_raw_frame(RAW, tone_curve=[0, 0.8, 1])
    assert np.abs(runtime.process(frame, GAINS) - np.interp(plain, [0, 127.5, 255], [0, 204, 255])).max() < 1.5
    assert compute_max_abs_error(runtime.process(frame, GAINS, tone_curve=np.linspace(0, 1, 9)), plain) <= 1
    assert (runtime.process(frame, GAINS, tone_curve=False) == plain).all()
