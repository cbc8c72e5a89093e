from typing import Any

from edgedenoise_runtime.errors import is_module_installed

from . import console, options

WIDTH, HEIGHT = 1920, 1080


def models(json: options.Json = False) -> None:
    """List the architectures and bundled models.

    MACs are for a 1080p frame.
    """
    from edgedenoise_bench.report import Table
    from edgedenoise_runtime import backends, bundled
    from edgedenoise_runtime.inference import tiling

    entries: dict[str, dict[str, Any]] = {}

    def add_entry(name: str, parameters: int, macs_per_pixel: float, multiple: int) -> None:
        pixels = tiling.round_up(WIDTH, multiple) * tiling.round_up(HEIGHT, multiple)
        formats = [
            format_name
            for format_name, suffix in (("checkpoint", ".safetensors"), ("int8", ".onnx"))
            if name in bundled.list_names(suffix)
        ]
        entries[name] = {
            "name": name,
            "parameters": parameters,
            "macs": round(macs_per_pixel * pixels),
            "bundled": formats,
        }

    if all(map(is_module_installed, options.EXPORT_MODULES)):
        from edgedenoise import models as architectures
        from edgedenoise.checkpoint import Checkpoint

        bundled_names = bundled.list_names(".safetensors")
        for name in dict.fromkeys([*architectures.ARCHITECTURES, *bundled_names]):
            network = (Checkpoint.load(name) if name in bundled_names else Checkpoint.untrained(name)).network
            parameters = sum(weight.numel() for weight in network.parameters())
            add_entry(name, parameters, network.count_macs_per_pixel(), network.geometry.multiple)
        title = "Architectures and bundled weights"
    else:
        for name in bundled.list_names(".onnx"):
            contract = backends.load_backend(bundled.resolve_model_path(name)).contract
            add_entry(name, contract.provenance["parameters"], contract.provenance["macs_per_pixel"], contract.multiple)
        title = "Bundled INT8 models; with the export extra, checkpoints and architectures are listed too"
    if json:
        print(console.to_json(list(entries.values())))
    else:
        rows = [
            (entry["name"], f"{entry['parameters']:,}", entry["macs"] / 1e9, ", ".join(entry["bundled"]))
            for entry in entries.values()
        ]
        console.print_tables(Table(title, ("name", "parameters", "GMACs at 1080p", "bundled as"), rows))
