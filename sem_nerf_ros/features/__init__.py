"""Pretrained encoders: images or text in, embeddings out. Only the worker process imports torch."""
