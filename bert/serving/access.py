"""Who may use the model: those with the key, if there is one."""

import dataclasses
import hmac
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Mapping
from typing import Self

from bert.errors import UserError
from bert.serving.refusal import Refusal

logger = logging.getLogger(__name__)

KEY_VARIABLE = "BERT_API_KEY"
_OWN_NAME = re.compile(r"((.+\.)?localhost|[\d.]*|\[.+\])(:\d+)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Access:
    key: str | None = dataclasses.field(repr=False)
    is_local: bool  # only this machine can connect

    @classmethod
    def from_environment(cls, listener: socket.socket) -> Self:
        key = os.environ.get(KEY_VARIABLE)
        if key is not None and not re.fullmatch("[!-~]+", key := key.strip()):
            raise UserError(
                f"{KEY_VARIABLE} is set, but is empty or has a space or a character outside ASCII. "
                "Give it a key, or unset it."
            )
        is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        if not (key or is_local):
            logger.warning(f"Anyone who reaches this port can use the model. Set {KEY_VARIABLE}.")
        return cls(key, is_local)

    def check(self, headers: Mapping[str, str]) -> None:
        if self.key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(), self.key.encode())
            if not is_right or scheme.lower() != "bearer":
                message = 'Send the API key in the header "Authorization: Bearer KEY".'
                raise Refusal(message, 401, www_authenticate="Bearer")
        # A web site can point its own name at 127.0.0.1, and so reach us through a browser.
        elif self.is_local and not _OWN_NAME.fullmatch(headers.get("host", "")):
            raise Refusal(
                "This server answers only to the name localhost. To use another, as behind a "
                f"proxy, start it with {KEY_VARIABLE} or --host.",
                403,
            )
