"""The HTTP side: which paths there are, who may use them, and what a failure looks like."""

import functools
import importlib.metadata
import logging
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import orjson
import prometheus_client
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from bert.errors import UserError
from bert.serving.access import Access
from bert.serving.dispatch import Dispatcher
from bert.serving.options import ServerOptions
from bert.serving.page import page
from bert.serving.refusal import Refusal
from bert.serving.service import Service

logger = logging.getLogger(__name__)

_CLIENT_LEFT = 499  # nginx's status for it
_IDLE_SECONDS = 75  # longer than load balancers keep a connection, so that they close it first


class Application:
    def __init__(self, service: Service[Any], options: ServerOptions, access: Access) -> None:
        self.service, self.options, self.access = service, options, access
        self.dispatcher = Dispatcher(service, options)
        self.metrics = self.dispatcher.metrics

    def close(self) -> None:
        self.dispatcher.close()

    def server(self) -> uvicorn.Server:
        posts = [
            Route(path, functools.partial(self._predict, path), methods=["POST"])
            for path in self.service.routes()
        ]
        html, headers = page()
        info, name = self._info(), self.service.model.options.init_checkpoint
        model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "bert"}
        gets = [
            self._get("/", lambda: HTMLResponse(html, headers=headers), is_open=True),
            self._get("/health", Response, is_open=True),
            self._get("/info", lambda: _json(info)),
            self._get("/metrics", self._metrics),
            self._get("/v1/models", lambda: _json({"object": "list", "data": [model]})),
        ]
        app = Starlette(routes=posts + gets, exception_handlers={HTTPException: self._no_route})
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # a URL can hold text
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        return uvicorn.Server(config)

    async def _predict(self, path: str, request: Request) -> Response:
        start = time.perf_counter()
        self.metrics.requests.inc()
        try:
            self.access.check(request.headers)
            response = _json(await self.dispatcher.answer(request, path))
        except Exception as error:
            response = _refused(_as_refusal(error), path)
            self.metrics.failures.labels(response.status_code).inc()
        else:
            self.metrics.successes.inc()
            self.metrics.seconds.observe(time.perf_counter() - start)
        return response

    def _get(self, path: str, respond: Callable[[], Response], is_open: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                if not is_open:
                    self.access.check(request.headers)
            except Refusal as refusal:
                return _refused(refusal, path)
            return respond()

        return Route(path, endpoint)

    async def _no_route(self, request: Request, error: Any) -> Response:
        message = f"{error.detail}. This model takes POST at {', '.join(self.service.routes())}."
        refusal = Refusal(message, error.status_code, **error.headers or {})
        return _refused(refusal, request.scope["path"])

    def _metrics(self) -> Response:
        text = prometheus_client.generate_latest(self.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    def _info(self) -> dict[str, Any]:
        """Text-embeddings-inference's fields, and then ours."""
        model, options = self.service.model, self.options
        is_int8 = model.options.precision == "int8"
        return {
            "model_id": model.options.init_checkpoint,
            "served_model_name": model.options.init_checkpoint,
            "model_dtype": "int8" if is_int8 else model.engine.precision,
            "model_type": self.service.model_type(),
            "max_concurrent_requests": options.queue_size,
            "max_input_length": model.max_length,
            "max_batch_tokens": model.engine.batch_tokens,
            "max_client_batch_size": options.max_request_inputs,
            "auto_truncate": self.service.cuts,
            "tokenization_workers": 1,
            "version": importlib.metadata.version("bert-toolkit"),
            "max_request_bytes": options.max_request_bytes,
            "max_input_characters": options.max_input_characters,
            "takes_pairs": model.takes_pairs,
            "routes": list(self.service.routes()),
        }


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, "application/json")


def _refused(refusal: Refusal, path: str) -> Response:
    return _json(refusal.body(path), refusal.status, refusal.headers)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UserError):
        return Refusal(str(error))
    if isinstance(error, ClientDisconnect):
        return Refusal("The client has left.", _CLIENT_LEFT)
    # Its message is left out, since that can quote the request.
    where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error(f"A request failed with {type(error).__name__}, at:\n{where}")
    return Refusal(f"The server failed with {type(error).__name__}. Its log says where.", 500)
