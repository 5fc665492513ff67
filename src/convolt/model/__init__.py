"""What users hold: a frozen description, the state, and the preprocessing of its inputs."""

from convolt.model.model import Model, load

__all__ = ["Model", "load"]
