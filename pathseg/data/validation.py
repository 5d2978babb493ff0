"""Reporting all the errors of a data set at once, so that one round of corrections is enough."""

from collections.abc import Sequence
from pathlib import Path

from pathseg.errors import PathsegError, UsageError

_MAX_LISTED_ERROR_COUNT = 20


def raise_validation_errors(source: Path, errors: Sequence[PathsegError]) -> None:
    """Raise one `UsageError` that lists the distinct `errors` of the data set `source`, if any.

    Its cause is the first error that it lists.
    """
    errors_by_message = {str(error): error for error in errors}
    distinct_errors = [errors_by_message[message] for message in sorted(errors_by_message)]
    if not distinct_errors:
        return
    first_error = distinct_errors[0]
    if len(distinct_errors) == 1:
        raise UsageError(t"{first_error}", parameter=first_error.parameter) from first_error
    message = t"{source}: the data set has {len(distinct_errors)} errors."
    for error in distinct_errors[:_MAX_LISTED_ERROR_COUNT]:
        message += t"\n  {error}"
    if len(distinct_errors) > _MAX_LISTED_ERROR_COUNT:
        message += t"\n  ..."
    raise UsageError(message) from first_error
