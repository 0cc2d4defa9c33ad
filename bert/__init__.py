"""Pretrain, fine-tune and use BERT-style encoders. Names load on first use: TensorFlow is slow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bert.config import BertConfig
    from bert.errors import UserError
    from bert.modeling import BertModel

__all__ = ["BertConfig", "BertModel", "UserError"]

_HOMES = {"BertConfig": "config", "BertModel": "modeling", "UserError": "errors"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bert.{_HOMES[name]}"), name)
