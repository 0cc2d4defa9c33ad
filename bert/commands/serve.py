"""`serve`: takes the port, loads the predictor that the model calls for, and answers until stopped.

Imports wait until they are needed, so that a mistake shows before TensorFlow has loaded.
"""

import contextlib
import gc
import importlib.util
import logging
import signal
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bert.commands import process
from bert.commands.options import PREDICTOR_FLAGS
from bert.errors import UserError
from bert.serving.access import Access
from bert.serving.listener import listen, url_of
from bert.serving.options import ServerOptions

if TYPE_CHECKING:
    import uvicorn

logger = logging.getLogger(__name__)

_EXTRA = "starlette", "uvicorn", "prometheus_client"


class ServeOptions(PREDICTOR_FLAGS, ServerOptions):
    pass


def serve(options: ServeOptions) -> None:
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        raise UserError(
            f"Serving needs {', '.join(missing)}. In the toolkit's folder, run: "
            'pip install ".[serve]"'
        )
    with listen(options.host, options.port) as listener:
        access = Access.from_environment(listener)
        process.with_tensorflow(f"{__name__}:_run")(options, listener, access)


def _run(options: ServeOptions, listener: socket.socket, access: Access) -> None:
    with open_server(options, access) as server:
        # The model stays for good, but a failed request leaves garbage that holds its body.
        gc.freeze()
        gc.set_threshold(2000)
        # Each client takes a file descriptor, and the usual limit is 1,024.
        with contextlib.suppress(ImportError, ValueError):
            import resource

            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        # Once it has stopped, uvicorn raises the signal again, which would hide a clean exit.
        signal.signal(signal.SIGTERM, server.handle_exit)
        logger.info(f"Ready at {url_of(listener)}")
        server.run([listener])
    logger.info("Stopped.")


@contextlib.contextmanager
def open_server(options: ServeOptions, access: Access) -> Iterator["uvicorn.Server"]:
    """With its model loaded and warm."""
    from bert.checkpoints.start import find_start
    from bert.commands.choice import choose_predictor
    from bert.serving.app import Application
    from bert.serving.heads import load_service

    start = find_start(options)
    service = load_service(start, *choose_predictor(start, options), options)
    logger.info(
        f"Serving a bert.{type(service.model).__name__}, on up to {service.model.max_length} "
        f"tokens, at {', '.join(service.routes())}."
    )
    service.warm_up()
    with contextlib.closing(Application(service, options, access)) as application:
        yield application.server()
