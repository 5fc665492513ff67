"""Finding what is wrong with a data set: wrong labels, duplicates and strangers."""

from convolt.audit.job import audit
from convolt.audit.result import Audit, Problem

__all__ = ["Audit", "Problem", "audit"]
