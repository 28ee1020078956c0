"""Errors, typed by what the caller does next."""


class Failure(Exception):
    """An expected fault. Its message names the cause and is fit to show to a user."""


class BadInput(Failure):
    """A file, flag or object is malformed. Repeating will not help."""


class NoCredentials(Failure):
    """The kubeconfig, or its exec plugin, gave no usable credentials."""


class NotLeader(Failure):
    """The write was not sent, because this process no longer leads."""


class OutcomeUnknown(Failure):
    """No usable response came back. A write may have landed, or may still land."""


class ApiError(Failure):
    """The API server answered with an error status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after: int | None = None


class ServerError(ApiError, OutcomeUnknown):
    """A 5xx status."""


class Refused(ApiError):
    """A 4xx status: the request changed nothing."""


class Unauthorized(Refused):
    """401: the API server did not accept the credentials."""


class Forbidden(Refused):
    """403: RBAC, a quota or an admission plugin denies the request."""


class NotFound(Refused):
    """404: the object, or its kind, does not exist."""


class Conflict(Refused):
    """The object exists already, has changed, or was replaced. Read it again."""


class Expired(Refused):
    """The server cannot serve that resourceVersion. List again."""


class Invalid(Refused):
    """422: the object fails validation. Also 400 from an admission webhook."""


class TooManyRequests(Refused):
    """429: the API server throttles us, or a PDB forbids an eviction."""


class ConditionError(Failure):
    """A failure that carries the `reason` for a status condition."""

    reason = "Error"

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.reason


def leaves_unknown(error: ApiError, *, gated: bool) -> bool:
    """Whether a reader goes on without the list. An aggregated API that is down gives 503."""
    return isinstance(error, Forbidden) or (gated and error.code == 503)
