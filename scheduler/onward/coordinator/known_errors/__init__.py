"""What one exception says about a failure. Libraries are known by name, and none is imported."""

from onward.coordinator.known_errors import aws, classes, databases, grpc, http, mail, model_apis
from onward.coordinator.known_errors.signs import Sign

# A family that reads an error's code comes before `http`, which reads only its status and headers.
_FAMILIES = (classes, aws, model_apis, http, mail, grpc, databases)


def sign_of(error: BaseException) -> Sign | None:
    """What this exception alone means, or None if it is not a known one."""
    return next((sign for family in _FAMILIES if (sign := family.sign_of(error))), None)
