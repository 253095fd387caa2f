"""The figures that several pages draw. They compute nothing, so no record depends on them."""
