"""The function bank: pure Python functions, each with a way to draw its inputs."""
