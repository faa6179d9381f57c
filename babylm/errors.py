"""The errors that end a command without being bugs."""


class UserError(ValueError):
    """Says where the mistake is, what was found and what to do. Commands print it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which has been saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal
