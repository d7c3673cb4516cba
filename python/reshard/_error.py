class Error(Exception):
    """`kind` is usage, input, checksum, system, busy or stopped. `path` is the file at fault, or empty."""

    def __init__(self, message: str, kind: str = "system", path: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.path = path
