"""The `demo` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from edgedenoise_runtime.errors import check_choice

from . import console, options

DEFAULT_OUTPUT_PATHS = (Path("demo.webp"), Path("demo.png"))


def demo(
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="An animation (.webp, .gif) or a still. [default: demo.webp and demo.png]"),
    ] = None,
    gain_db: Annotated[float, Option(min=0, max=80, help="The simulated sensor gain.")] = 45,
    model: Annotated[str, Option(help="A model file or a bundled name.")] = "edge-video",
    backend: options.Backend = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Denoise a simulated clip and print the frame rate."""
    import numpy as np

    from edgedenoise import Runtime
    from edgedenoise_bench import demo as demo_clip
    from edgedenoise_runtime import image_io
    from edgedenoise_runtime.outputs import OutputPolicy

    policy = OutputPolicy(options.get_model_files(Path(model)), overwrite)
    output_paths = [output] if output else DEFAULT_OUTPUT_PATHS
    for path in output_paths:
        check_choice("output suffix", path.suffix.lower(), (*demo_clip.ANIMATION_SUFFIXES, *image_io.WRITABLE_SUFFIXES))
        policy.reserve(path, explicit=output is not None)
    runtime, frames, paths_by_key = Runtime(model, backend=backend), [], {}
    for path in output_paths:
        if path.suffix.lower() in demo_clip.ANIMATION_SUFFIXES:
            frames = demo_clip.create_animation(runtime, gain_db)
            policy.write_bytes(path, demo_clip.encode_animation(frames, path.suffix))
            paths_by_key["animation"] = str(path)
        else:
            still = demo_clip.create_still(runtime, gain_db)
            frames = frames or [still]
            policy.write_bytes(path, demo_clip.encode_still(still, path.suffix))
            paths_by_key["picture"] = str(path)
    before_db, after_db = np.mean([frame.compute_psnrs_db() for frame in frames], axis=0).tolist()
    fps = demo_clip.measure_fps(runtime)
    if json:
        scores = {"psnr_before_db": before_db, "psnr_after_db": after_db, "noise": "simulated"}
        print(console.to_json({"runtime": runtime.info, "fps": fps, **paths_by_key, **scores}))
    else:
        console.print_lines(
            f"{runtime.info}: {fps:.1f} fps at {'x'.join(map(str, demo_clip.STILL_SIZE))}",
            f"PSNR {before_db:.1f} -> {after_db:.1f} dB, with simulated noise at {gain_db:g} dB gain",
            f"wrote {' and '.join(paths_by_key.values())}",
        )
