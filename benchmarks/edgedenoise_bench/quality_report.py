"""The results of `eval` as tables."""

import dataclasses
from collections.abc import Callable, Sequence

from .artefacts import Artefacts
from .point_sources import PSF_SIGMAS, PointSourceScore
from .protocol import format_condition
from .quality import StillQuality
from .report import Table
from .sensor_variations import VariationErrors
from .video_metrics import VideoScore, average_scores
from .video_quality import ClipScore, VideoQuality, get_group_name

VIDEO_COLUMNS = ("PSNR, dB", "moving regions, dB", "flicker, code values")


def create_still_table(model_description: str, quality: StillQuality, int8_costs_db: Sequence[float] = ()) -> Table:
    """`int8_costs_db`, if given, has a value for each test condition, and then one for the noisy mean."""
    columns = ["scene", "gain, dB", "PSNR, dB", "SSIM"]
    rows = [[score.scene, score.gain_db, score.psnr_db, f"{score.ssim:.3f}"] for score in quality.cells]
    rows.append(["noisy mean", "32-60", quality.noisy_mean_db, None])
    if int8_costs_db:
        columns.append("INT8 cost, dB")
        rows = [[*row, cost_db] for row, cost_db in zip(rows, int8_costs_db, strict=True)]
    return Table(f"{model_description}, on {quality.photos} images with simulated noise", columns, rows)


def create_artefact_table(measurements: Sequence[Artefacts]) -> Table:
    columns = (
        *("gain, dB", "colour bias", "block artefact", "border ratio", "defective pixels", "residual row noise"),
        *("maze", "worst bias", "worst block artefact"),
    )
    title = "Artefacts on simulated flat patches, in 8-bit code values or as ratios"
    return Table(title, columns, [dataclasses.astuple(artefacts) for artefacts in measurements])


def create_variation_table(measurements: Sequence[VariationErrors]) -> Table:
    columns = ("bits", "gain, dB", "read noise, e-", "digital gain", "colour bias", "worst bias", "block artefact")
    rows = [
        (*dataclasses.astuple(errors.variation), errors.colour_bias, errors.colour_bias_patch, errors.block_artefact)
        for errors in measurements
    ]
    return Table("Flat patches on other simulated sensors, with a pedestal, in 8-bit code values", columns, rows)


def create_point_source_table(scores: Sequence[PointSourceScore]) -> Table:
    columns = ("gain, dB", *(f"flux kept, sigma {sigma:g}" for sigma in PSF_SIGMAS), "hot pixel, code values")
    rows = [
        (score.gain_db, *(f"{fraction:.0%}" for fraction in score.flux_kept.values()), score.hot_pixel_residual)
        for score in scores
    ]
    return Table("Simulated point sources and hot pixels", columns, rows)


def _get_video_values(score: VideoScore) -> tuple[float | None, ...]:
    return score.psnr_db, score.motion_psnr_db, score.flicker


def create_video_tables(model_description: str, qualities: Sequence[VideoQuality]) -> list[Table]:
    """Return the scores of each method by clip, by test condition, and by camera motion."""

    def create_rows(get_key: Callable[[ClipScore], str]) -> list[tuple[object, ...]]:
        return [
            (key, quality.name, *_get_video_values(average_scores([s for s in quality.scores if get_key(s) == key])))
            for key in dict.fromkeys(map(get_key, qualities[0].scores))
            for quality in qualities
        ]

    groupings: list[tuple[str, Callable[[ClipScore], str]]] = [
        ("clip", lambda score: score.clip),
        ("condition", lambda score: format_condition(score.scene, score.gain_db)),
        ("camera", lambda score: get_group_name(score.clip)),
    ]
    return [
        Table(
            f"{model_description}, by {name}, with simulated noise", (name, "method", *VIDEO_COLUMNS), create_rows(key)
        )
        for name, key in groupings
    ]
