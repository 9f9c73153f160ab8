"""The HTTP layer: the routes, their guard and limits, and the processes that serve them."""
