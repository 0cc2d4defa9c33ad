"""What a file's name says of its format."""

import posixpath


def extension(path: str) -> str:
    """In lower case and without its dot. That of a.csv.gz is csv."""
    return posixpath.splitext(path.lower().removesuffix(".gz"))[1][1:]
