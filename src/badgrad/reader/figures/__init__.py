"""Private. Drawing only: these modules compute nothing, so records do not depend on them."""
