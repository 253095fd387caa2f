// The book's words, indexed by MiniSearch. The stemmer and the stop words are Sphinx's.
const BOOSTS = { title: 3, phrases: 4, errors: 2, symptoms: 2, headings: 1, text: 0.5 };
const SUBJECT = ["title", "phrases", "errors", "symptoms"]; // What a page says that it is about.

function wordsOf(text) {
  return text.toLowerCase().match(/[a-z0-9]+/g) ?? [];
}

function commonestWords(fields) {
  const counts = new Map();
  for (const entry of [...SEARCHED.pages, ...SEARCHED.errors]) {
    const words = fields.flatMap((field) => wordsOf(entry[field] ?? ""));
    for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
}

// `pages` and `errors` each take the terms that `termsOf` makes of a text, and return hits.
// They are apart so that the size of the catalogue does not move the pages' ranks.
function indexBook() {
  const stemmer = new Stemmer();
  const synonyms = new Map(Object.entries(SEARCHED.synonyms));
  const ignored = new Set([...stopwords, ...wordsOf(SEARCHED.ignored)]);
  const stems = new Map();
  const stem = (word) => stems.get(word) ?? stems.set(word, stemmer.stemWord(word)).get(word);
  const termsOf = (text) =>
    wordsOf(text)
      .flatMap((word) => synonyms.get(word)?.split(" ") ?? word)
      .filter((word) => !ignored.has(word))
      .map(stem);

  const indexOf = (entries) => {
    const searchOptions = { boost: BOOSTS, tokenize: (terms) => terms.split(" ") };
    const index = new MiniSearch({ fields: Object.keys(BOOSTS), tokenize: termsOf, searchOptions });
    index.addAll(entries.map((entry, id) => ({ ...entry, id })));
    return (terms) => index.search(terms.join(" ")).map((hit) => ({ ...entries[hit.id], ...hit }));
  };
  const vocabulary = {
    titles: [...commonestWords(["title"]), ...synonyms.keys()],
    subjects: commonestWords(SUBJECT),
    text: commonestWords(["text"]),
  };
  return { termsOf, vocabulary, pages: indexOf(SEARCHED.pages), errors: indexOf(SEARCHED.errors) };
}
