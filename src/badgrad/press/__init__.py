"""Private. Turns the chapters into notebooks, runs, records and a site."""
