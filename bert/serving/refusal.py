"""How a request is turned down."""

from typing import Any

_KINDS = {429: "Overloaded", 500: "Backend"}  # text-embeddings-inference's names


class Refusal(Exception):
    """The message is for the client. It may quote the request, so it is never logged."""

    def __init__(self, message: str, status: int = 422, **headers: str) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}

    def body(self, path: str) -> dict[str, Any]:
        """In OpenAI's layout for its routes, and otherwise in text-embeddings-inference's."""
        kind = _KINDS.get(self.status, "Validation")
        if path.startswith("/v1/"):
            return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}
        return {"error": str(self), "error_type": kind}
