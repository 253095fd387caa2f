// The search page. A known error leads to its causes; any other query is ranked by MiniSearch.
const MOST_RESULTS = 12;
const MOST_WORDS = 40;

function searchByWords(query) {
  const stemmer = new Stemmer();
  const synonyms = new Map(Object.entries(SEARCHED.synonyms));
  const ignored = new Set([...stopwords, "my", "i", "why", "how", "do", "does", "what", "when"]);
  const words = (text) => text.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  const index = new MiniSearch({
    idField: "address",
    fields: ["title", "phrases", "errors", "symptoms", "headings", "text"],
    tokenize: (text) => words(text).flatMap((word) => words(synonyms.get(word) ?? word)),
    processTerm: (word) => (ignored.has(word) ? null : stemmer.stemWord(word)),
  });
  index.addAll(SEARCHED.entries);
  const text = words(query).slice(0, MOST_WORDS).join(" ");
  // A page that lists the query among its everyday phrases.
  const lists = ({ phrases = "" }) => phrases.toLowerCase().split(", ").includes(text);
  const named = new Set(SEARCHED.entries.filter(lists).map((entry) => entry.address));
  const options = {
    boost: { title: 3, phrases: 4, errors: 2, symptoms: 2, headings: 1, text: 0.5 },
    boostDocument: (address) => (address.includes("/cases/") ? 1.3 : 1) * (named.has(address) ? 2 : 1),
  };
  // Guess at a misspelt or unfinished word only if the book does not have it as typed.
  const isNew = (term) => term.length > 3 && !index.search(term).length;
  const guesses = { prefix: isNew, fuzzy: (term) => isNew(term) && 1 };
  return index.search(text, { ...options, ...guesses }).map((result) => result.id);
}

function searchByError(query) {
  const pagesOf = (causes) => causes.filter((c) => c.chapter).map((c) => CATALOGUE.pages[c.chapter]);
  const entryOf = (error) => `book/symptoms.html#error-${error.name}`;
  const whole = diagnose(query).findings.flatMap(({ message, candidates }) => [
    ...pagesOf(candidates.map((candidate) => candidate.cause)),
    entryOf(CATALOGUE.errors.find((error) => error.messages.includes(message))),
  ]);
  if (whole.length) return whole;
  // Part of a message. Fewer than three words would be part of too many.
  const spaced = (text) => ` ${text} `.toLowerCase().replace(/[^a-z]+/g, " ");
  const part = spaced(query);
  if (part.trim().split(" ").length < 3) return [];
  return CATALOGUE.errors
    .filter((error) => error.wordings.some((wording) => spaced(wording).includes(part)))
    .flatMap((error) => [...pagesOf(error.causes.filter((c) => !c.needs.length)), entryOf(error)]);
}

document.addEventListener("DOMContentLoaded", () => {
  const query = (new URLSearchParams(location.search).get("q") ?? "").trim();
  const field = document.querySelector(".bd-search-container input");
  field.value = query;
  if (!query) return field.focus();
  const entries = new Map(SEARCHED.entries.map((entry) => [entry.address, entry]));
  const found = [...new Set([...searchByError(query), ...searchByWords(query)])];
  const items = found.slice(0, MOST_RESULTS).map((address) => {
    const { label, shown } = entries.get(address);
    const lines = shown.map((line) => element("p", {}, ...withCode(line)));
    return element("li", {}, linkTo(address, ...withCode(label)), ...lines);
  });
  const index = linkTo("book/symptoms.html", "The index");
  const results = element("ul", { className: "search" }, ...items);
  const none = element("p", {}, "No page matches. ", index, " lists every symptom and error.");
  document.getElementById("search-results").append(items.length ? results : none);
});
