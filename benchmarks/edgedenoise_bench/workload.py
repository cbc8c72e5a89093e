"""The reference workload, which measures a machine's INT8 peak: a stack of 128-channel 3x3 convolutions.

Its model files are bundled, so that timing needs no torch. `python -m edgedenoise_bench.workload` regenerates them.
A change to it makes saved baselines incomparable, and so requires a new `result.VERSION`.
"""

from pathlib import Path

from edgedenoise_runtime.contract import Contract, TensorSpec
from edgedenoise_runtime.sensor import Sensor

CHANNEL_COUNT, LAYER_COUNT, FRAME_SIZE, BLOCK_SIZE = 128, 4, 512, 4
MAC_COUNT = (FRAME_SIZE // BLOCK_SIZE) ** 2 * CHANNEL_COUNT * (LAYER_COUNT * 9 * CHANNEL_COUNT + 4 * BLOCK_SIZE**2)


def get_workload_path(backend: str) -> Path:
    return Path(__file__).with_name("peak.tflite" if backend == "tflite" else "peak.onnx")


def write_workload_files(output_directory: Path) -> None:
    import torch
    from torch import nn

    from edgedenoise_export.network_output import NetworkOutput, State
    from edgedenoise_export.onnx_graph import builder
    from edgedenoise_export.quantization import fake_quantization
    from edgedenoise_export.targets import tflite

    class ConvStack(nn.Sequential):
        def forward(self, input: torch.Tensor, state: State | None = None) -> NetworkOutput:
            return NetworkOutput(super().forward(input), {}, [])

    torch.manual_seed(0)
    layers: list[nn.Module] = []
    input_conv = nn.Conv2d(BLOCK_SIZE**2, CHANNEL_COUNT, 1)
    for layer in (input_conv, *(nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, padding=1) for _ in range(LAYER_COUNT))):
        layers += [layer, nn.ReLU(), fake_quantization.QuantizationPoint()]
    network = ConvStack(*layers, nn.Conv2d(CHANNEL_COUNT, 3 * BLOCK_SIZE**2, 1))
    tensor_spec, sensor = TensorSpec(BLOCK_SIZE), Sensor(bayer="BGGR", bits=16)
    contract = Contract(
        domain="raw",
        curve="sqrt",
        input=tensor_spec,
        output=tensor_spec,
        multiple=BLOCK_SIZE,
        overlap=0,
        tile_pixels=FRAME_SIZE**2,
        sensor=sensor,
    )
    ranges = fake_quantization.calibrate_ranges(network, [torch.rand(1, BLOCK_SIZE**2, 32, 32)])
    onnx_model = builder.build_onnx_model(builder.ExportableModel(network, contract, ranges), (FRAME_SIZE, FRAME_SIZE))
    (output_directory / get_workload_path("onnxruntime").name).write_bytes(onnx_model.model.SerializeToString())
    (output_directory / get_workload_path("tflite").name).write_bytes(tflite.convert_model(onnx_model))


if __name__ == "__main__":
    write_workload_files(Path(__file__).parent)
