"""The plots' colours."""

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#b8c0c8"
