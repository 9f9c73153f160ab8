"""The Space: games, the sandbox that grades them, their routes and the UI."""

from sparring import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"app": "create_app serve", "conformance": "problems", "http.limits": "Access"}
)
