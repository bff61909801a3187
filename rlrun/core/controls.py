"""Control characters in users' text, which a terminal would obey and a database may refuse."""

AS_TEXT = {x: f"\\x{x:02x}" for x in (*range(32), *range(127, 160)) if chr(x) not in "\n\t"}
