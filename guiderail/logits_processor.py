"""The public path of `guiderail.integrations.transformers`. Importing it loads torch."""

from guiderail.integrations.transformers import ConstraintLogitsProcessor

__all__ = ["ConstraintLogitsProcessor"]
