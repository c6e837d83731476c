"""Tells the Opacus adapter that a step is the audit's, whose batches no sampler drew."""

from contextvars import ContextVar

IS_REHEARSAL = ContextVar("is_rehearsal", default=False)
