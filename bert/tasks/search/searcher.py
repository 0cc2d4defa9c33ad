"""`train` and `evaluate` for embedders and rerankers, whose data may be a BEIR folder."""

import os
from typing import Any

from bert.errors import UserError
from bert.files import storage
from bert.inference.predictor import Result
from bert.tasks.trainable import Trainable


class Searcher(Trainable[Result]):
    @classmethod
    def data_flags(cls, data: Any, eval_data: Any) -> dict[str, Any]:
        flags = super().data_flags(data, eval_data)
        folders = {n: v for n, v in flags.items() if isinstance(v, str) and storage.is_dir(v)}
        if len(set(map(os.path.normpath, folders.values()))) > 1:
            raise UserError("data and eval_data are two BEIR folders. Call evaluate on the second.")
        flags |= dict.fromkeys(folders) | {"data_dir": next(iter(folders.values()), None)}
        flags |= {"train_split": ""} if folders and data is None else {}
        return flags | ({"do_eval": True} if "eval_file" in folders else {})
