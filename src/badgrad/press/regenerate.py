"""Write the generated files that are committed: notebooks/, and the lists in three pages."""

import sys

from badgrad.catalogue.book import Book
from badgrad.press.handout import notebook_text
from badgrad.press.index import write_lists
from badgrad.records.errors import BookError
from badgrad.records.files import write_whole

if __name__ == "__main__":
    try:
        book = Book.find()
        for chapter in book.chapters():
            write_whole(book.root / f"notebooks/{chapter.slug}.ipynb", notebook_text(chapter))
        write_lists(book)
    except BookError as error:
        sys.exit(str(error))
