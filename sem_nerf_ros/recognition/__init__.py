"""Recognises classes from pretrained features: pooling, class scores, search and suggestions."""
