"""`attributes.pyi` tells type checkers the names of the settings, so that a typo shows."""


class SettingAttributes:
    pass
