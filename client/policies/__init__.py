"""What writes the replies: a local model, an endpoint, a built-in player or your own code."""

from sparring import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "base": "Failure Policy Reply Request",
        "endpoint": "EndpointPolicy",
        "local": "LocalPolicy load_adapters load_model",
        "specs": "PolicySpec model_policies",
    },
)
