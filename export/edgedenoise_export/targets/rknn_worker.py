"""Runs in rknn-toolkit2's own environment, so it imports nothing from edgedenoise.

    python rknn_worker.py PLATFORM export|simulate

It compiles model.onnx in the current directory. To simulate, it then answers each line of standard input by computing
outputs.npz from inputs.npz. Both hold their arrays in the order of the model's ports.
"""

import sys

import numpy as np

MODEL_FILE, COMPILED_FILE, INPUTS_FILE, OUTPUTS_FILE = "model.onnx", "model.rknn", "inputs.npz", "outputs.npz"
READY_LINE = "edgedenoise: ready"


def main(platform: str, mode: str) -> None:
    # The toolkit's C++ code writes its tables to standard output in blocks, which its Python messages would split.
    sys.stdout = sys.stderr
    from rknn.api import RKNN

    toolkit = RKNN(verbose=mode == "export")
    # That rule splits the finest level of a large frame into strips, and then crashes the toolkit.
    toolkit.config(target_platform=platform, disable_rules=["optimize_dual_conv_memory"])
    if toolkit.load_onnx(MODEL_FILE) or toolkit.build(do_quantization=False):
        sys.exit("the toolkit could not build the model")
    if mode == "export":
        sys.exit(toolkit.export_rknn(COMPILED_FILE))
    toolkit.init_runtime()
    for _ in sys.stdin:
        with np.load(INPUTS_FILE) as archive:
            inputs = list(archive.values())
        np.savez(OUTPUTS_FILE, *toolkit.inference(inputs, data_format=["nhwc"] * len(inputs)))
        print(f"\n{READY_LINE}", file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
