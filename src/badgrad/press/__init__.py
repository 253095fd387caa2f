"""What turns the chapters into notebooks, runs, records and a site."""
