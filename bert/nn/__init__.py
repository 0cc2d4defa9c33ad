"""The layers that every architecture is made of. Those named here are usable alone."""

from bert.nn.attention import MultiHeadAttention
from bert.nn.embeddings import positional_encoding
from bert.nn.stacks import Decoder, Encoder, Generator

__all__ = ["Decoder", "Encoder", "Generator", "MultiHeadAttention", "positional_encoding"]
