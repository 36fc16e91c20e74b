"""What was taken from a user's table, for them to confirm."""

from attrs import frozen


@frozen
class Reading:
    read: tuple[str, ...] = ()  # columns, by their headings as typed
    left: tuple[str, ...] = ()
    sheets_left: tuple[str, ...] = ()

    @property
    def facts(self) -> dict[str, str]:
        """The lists under their headings; none for values that came from no table."""
        lists = {"Columns read": self.read, "Columns not read": self.left}
        lists |= {"Sheets not read": self.sheets_left} if self.sheets_left else {}
        return {label: ", ".join(map(repr, items)) or "none" for label, items in lists.items() if self.read}
