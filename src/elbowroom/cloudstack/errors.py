"""CloudStack's errors, typed by what the caller does next."""

from elbowroom.kube.errors import ConditionError

# The code of any failure that CloudStack has no code for.
INTERNAL = 530


class NoReply(ConditionError):
    """No answer came back. A write may have landed."""

    reason = "CloudUnreachable"


class UntrustedServer(ConditionError):
    """The server's certificate failed its check, so nothing was sent."""

    reason = "CloudUntrusted"


class CloudError(ConditionError):
    """CloudStack's own refusal of a call, or the failure of its job."""

    reason = "CloudError"

    def __init__(self, command: str, code: int, text: str) -> None:
        super().__init__(f"{command}: {text} (CloudStack error {code})")
        self.code = code
        self.text = text


class BadCredentials(CloudError):
    reason = "BadCredentials"


class Transient(CloudError):
    """The server did not take the call, and may take the same call later."""


class Throttled(Transient):
    reason = "Throttled"


class Unavailable(Transient):
    """The management server is in maintenance, or shutting down."""

    reason = "CloudUnreachable"


class BadParameter(CloudError):
    """A parameter is invalid, or an id does not exist."""

    reason = "BadParameter"


class Unsupported(CloudError):
    """The server does not have the command, or the account's role does not allow it."""

    reason = "Unsupported"


class LimitReached(CloudError):
    reason = "QuotaExceeded"


class NoCapacity(CloudError):
    reason = "NoCapacity"


class RuleConflict(CloudError):
    reason = "RuleConflict"


_BY_CODE: dict[int, type[CloudError]] = {
    401: BadCredentials,
    429: Throttled,
    431: BadParameter,
    432: Unsupported,
    503: Unavailable,
    532: LimitReached,
    533: NoCapacity,
    535: LimitReached,
    537: RuleConflict,
}


def from_code(command: str, code: int, text: str) -> CloudError:
    return _BY_CODE.get(code, CloudError)(command, code, text)
