"""Why something that a person asked for is refused. The text is for them to read."""


class RefusedError(Exception):
    pass


class NotFoundError(RefusedError):
    pass


class InvalidRequestError(RefusedError):
    pass


class NotAllowedError(RefusedError):
    pass
