"""The files of a hub model that are not fetched. The probe program has this module too."""

MODEL_FILES_LEFT_OUT = (
    "*.onnx",
    "*.onnx_data",
    "*.gguf",
    "*.h5",
    "*.msgpack",
    "onnx/*",
    "original/*",
    "runs/*",
)
