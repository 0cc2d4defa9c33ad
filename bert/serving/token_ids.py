"""Token ids in a request to `/v1/embeddings`, as LangChain sends by default.

They are tiktoken's, and read as the model's own they would give the vectors of other words. Nothing
in a request says whose they are, so they are taken only if the server was given their table.
"""

import base64
from typing import Any

from bert.errors import UserError
from bert.files import storage
from bert.serving.refusal import Refusal


class TokenTable:
    def __init__(self, path: str | None) -> None:
        """Each line of the file has a token's bytes in base64, and its id."""
        self._pieces: dict[int, bytes] = {}
        if path is None:
            return
        with storage.open_binary(path) as file:
            rows = map(bytes.split, filter(None, file.read().splitlines()))
        try:
            self._pieces = {int(n): base64.b64decode(piece, validate=True) for piece, n in rows}
        except ValueError:
            self._pieces = {}
        if not self._pieces:
            raise UserError(f"--tiktoken_file={path}: this is not one of tiktoken's tables.")

    def texts(self, given: str | list[Any]) -> list[str]:
        """From a text, a list of ids, or a list of either."""
        if isinstance(given, str) or (given and all(isinstance(each, int) for each in given)):
            given = [given]
        return [each if isinstance(each, str) else self._decode(each) for each in given]

    def _decode(self, ids: list[int] | int) -> str:
        if isinstance(ids, int):
            raise Refusal("input: a number stands among the texts.")
        if not self._pieces:
            raise Refusal(
                "input has token ids, but this model has a vocabulary of its own. Send text: in "
                "LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False. Or start the "
                "server with --tiktoken_file."
            )
        try:
            return b"".join(map(self._pieces.__getitem__, ids)).decode(errors="replace")
        except KeyError as error:
            raise Refusal(f"input: the id {error} is not in the --tiktoken_file.") from None
