"""The error that stands for a user's mistake."""


class UserError(ValueError):
    """Says where the mistake is, what was found and what to do. Commands print it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
