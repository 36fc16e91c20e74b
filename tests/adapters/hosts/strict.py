"""What the doubles of other planning systems are made of. Like the RayStation script, it runs on Python 3.6."""


class Strict:
    """Has the members that it was made with and no others. Only those named in `settable` can be assigned."""

    settable = ()

    def __init__(self, **members):
        vars(self).update(members)

    def __setattr__(self, name, value):
        if name not in self.settable:
            raise AttributeError(f"{name} is read-only, or does not exist")
        vars(self)[name] = value


def point(values):
    return Strict(**{axis: float(value) for axis, value in zip("xyz", values)})  # noqa: B905
