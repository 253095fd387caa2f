"""One folder for each page, with whatever only that page needs."""
