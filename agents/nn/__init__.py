"""Neural network components that any game can use: decoders, encoders, embeddings and kernels."""
