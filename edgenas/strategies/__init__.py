"""Search strategies. They ask and are told; they know nothing of training, ONNX or files."""
