from typing import Annotated

from typer import Argument, Option

from edgedenoise_runtime.errors import Error

from . import console, options


def verify(
    model: Annotated[str, Argument(help="A model file or a bundled name.")],
    checkpoint: Annotated[str | None, Option(help="The file's checkpoint. A bundled one is found by its hash.")] = None,
    tolerance: options.Tolerance = 2.0,
    rknn_python: options.RknnPython = None,
    json: options.Json = False,
) -> None:
    """Compare a model file with its float checkpoint."""
    options.require_extra("export")
    from edgedenoise_bench.report import Table
    from edgedenoise_export.verification import verifier
    from edgedenoise_runtime import bundled

    path = bundled.resolve_model_path(model)
    exportable = options.load_source_checkpoint(verifier.read_contract(path), checkpoint).to_exportable(int8=False)
    result = verifier.verify_model(path, exportable, tolerance, rknn_python)
    if json:
        print(console.to_json(result))
    else:
        columns = (
            "backend",
            "scene",
            "PSNR, dB",
            "required, dB",
            "largest error, LSB",
            "lost against ground truth, dB",
        )
        rows = [list(vars(check).values()) for check in result.checks]
        console.print_tables(Table(f"Against float, on simulated frames; ran {result.ran}", columns, rows))
        if result.worst_layers:
            layer_rows = [(layer.name, layer.snr_db, layer.lost_db) for layer in result.worst_layers]
            title = f"The layers with the largest drop in SNR, from {result.layers_from}"
            console.print_tables(Table(title, ("layer", "SNR, dB", "drop, dB"), layer_rows))
        print("passed" if result.passed else "failed")
    if not result.passed:
        raise Error(f"{model} failed verification: {result.problem}")
