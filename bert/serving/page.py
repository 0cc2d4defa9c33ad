"""The page at `/`, on which a person can try the model."""

import base64
import hashlib
import importlib.resources


def page() -> tuple[str, dict[str, str]]:
    """Its HTML, and headers that let it run only its own script and reach only this server."""
    files = importlib.resources.files(__package__)
    html = (files / "page.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
    policy += "form-action 'none'; frame-ancestors 'none'"
    for tag, name in ("style", "page.css"), ("script", "page.js"):
        source = (files / name).read_text("utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{source}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return html, {"content-security-policy": policy, "x-content-type-options": "nosniff"}
