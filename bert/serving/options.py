"""Where a server listens, and its limits."""

from bert.options import Options, option


class ServerOptions(Options):
    host: str = option(
        default="127.0.0.1", help="The address to listen on. 0.0.0.0 lets other machines in."
    )
    port: int = option(default=8000, minimum=0, maximum=65535, help="0 takes any free port.")
    max_request_bytes: int = option(
        default=8_000_000, minimum=1, help="A larger request is refused with 413."
    )
    max_request_inputs: int = option(
        default=2048, minimum=1, help="A request with more texts or pairs is refused with 422."
    )
    max_input_characters: int = option(
        default=100_000, minimum=1, help="A longer text or pair is refused with 422."
    )
    queue_size: int = option(
        default=512,
        minimum=1,
        help="Places for unanswered requests, of which a large one takes several. A request that "
        "finds no room is refused with 429.",
    )
    upload_seconds: float = option(
        default=30.0, minimum=0.001, help="A body that takes longer to arrive is refused with 408."
    )
    tiktoken_file: str | None = option(
        default=None,
        help="A table such as cl100k_base.tiktoken, by which /v1/embeddings turns token ids back "
        "into text. Without one, ids are refused.",
    )
