"""Text as C source."""


def c_string(text: str) -> str:
    """A C literal. Names come from models, so all but the plainest characters are escaped."""
    plain = b" _-+.,:/()[]{}"
    spelled = (
        chr(byte) if byte in plain or bytes([byte]).isalnum() else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(spelled)}"'
