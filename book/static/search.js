// Which names, pages and known errors answer a query, best first.
const MOST_RESULTS = 12;
const MOST_ERRORS = 3; // The catalogue is large, and would crowd out the chapters.
const LEAST_SCORE = 0.2; // Of the best page's. Below it, a page shares a word or two by chance.
const ENOUGH_SHARE = 0.6; // Of the query's words: clearly more than half.

// From each word that the book lacks to a guess at what was meant, if there is one.
function guessesFor(words, index) {
  const isKnown = (term) => index.pages([term]).length || index.errors([term]).length;
  const unknown = [...new Set(words)].filter((word) => !index.termsOf(word).every(isKnown));
  return new Map(unknown.map((word) => [word, guessWord(word, index.vocabulary, word === words.at(-1))]));
}

function inSubject(hit, terms) {
  const isSubject = (field) => SUBJECT.includes(field);
  return hit.terms.filter((term) => terms.includes(term) && hit.match[term].some(isSubject));
}

// Makes the test of whether a hit has most of the terms, each weighed by how few pages have it.
function coverageTest(terms, index) {
  const rarity = (term) => Math.log((SEARCHED.pages.length + 1) / (index.pages([term]).length || 1));
  const rarities = new Map(terms.map((term) => [term, rarity(term)]));
  const weigh = (some) => some.reduce((sum, term) => sum + rarities.get(term), 0);
  return (hit) => weigh(hit.terms) >= ENOUGH_SHARE * weigh(terms);
}

// A real question also has words that no page needs, such as the name of the reader's model. So
// it is enough that a page's subject has its jargon, most of its words, or a good part of many.
function isOnSubject(hit, terms, jargon) {
  const shared = inSubject(hit, terms).length;
  const isGoodPart = shared >= 3 && shared >= terms.length / 3;
  return inSubject(hit, jargon).length > 0 || shared >= ENOUGH_SHARE * terms.length || isGoodPart;
}

function searchByWords(typed, guesses, index) {
  const words = typed.map((word) => guesses.get(word) ?? word);
  const phrase = words.join(" ");
  // A number is the reader's own, and no page needs to have it.
  const terms = [...new Set(index.termsOf(phrase))].filter((term) => /[a-z]/.test(term));
  const jargon = index.termsOf(typed.filter((word) => SEARCHED.jargon.includes(word)).join(" "));
  const covers = coverageTest(terms, index);

  const lists = ({ phrases = "" }) => phrases.toLowerCase().split(", ").includes(phrase);
  // Fewer than three words would be part of too many messages.
  const quotes = ({ errors = "" }) => words.length > 2 && wordsOf(errors).join(" ").includes(phrase);
  const boost = (hit) => (hit.address.includes("/cases/") ? 1.3 : 1) * (lists(hit) || quotes(hit) ? 2 : 1);
  const ranked = (hits) =>
    hits.map((hit) => ({ ...hit, score: hit.score * boost(hit) })).sort((a, b) => b.score - a.score);

  const hits = ranked(index.pages(terms));
  const anyFits = hits.some((hit) => covers(hit) || isOnSubject(hit, terms, jargon));
  const pages = hits.filter((hit) => anyFits && (covers(hit) || hit.score >= LEAST_SCORE * hits[0].score));
  const errors = ranked(index.errors(terms).filter(covers)).slice(0, MOST_ERRORS);
  // Part of a message leads to that error, unless a page is about it. Otherwise pages lead.
  const isAboutIt = (hit) => inSubject(hit, terms).length === terms.length;
  const isPart = (hit) => quotes(hit) || (terms.length > 2 && isAboutIt(hit));
  const leading = pages.slice(0, 3).some(isAboutIt) ? [] : errors.filter(isPart);
  return [...leading, ...pages.slice(0, 3), ...errors, ...pages.slice(3)];
}

// `asked` are the names that the query is, and `mentioned` those that it has or spells in words.
function searchByName(query, index) {
  const keyOf = (name) => name.toLowerCase().replace(/^badgrad[. ]|^-+/, "").replaceAll("-", "_");
  const named = (test) => SEARCHED.names.filter(({ name }) => test(keyOf(name)));
  const tokens = (query.match(/\w+(?:[.-]\w+)*/g) ?? []).map(keyOf);
  // Unlike `check` or `stall`, such a name is not typed by chance.
  const isCompound = (key) => /[_.\d]/.test(key) || key.length > 12;
  const mentioned = named((key) => isCompound(key) && [...tokens, tokens.join("_")].includes(key));

  const isMeant = (token) => !/^(badgrad|probe|rule)$/.test(token);
  const meant = tokens.length > 1 ? tokens.filter(isMeant) : tokens;
  const telling = meant.filter((token) => index.termsOf(token).length);
  const asked = [
    named((key) => key === meant.join(" ")),
    named((key) => telling.length === 1 && isCompound(key) && key === telling[0]),
    named((key) => telling.length === 1 && isCompound(key) && isOneSlip(telling[0], key)),
  ].find((some) => some.length) ?? [];
  // Of `stall` and `--stall`, the one that was typed comes first.
  const typed = query.trim().replace(/^badgrad[. ]/, "");
  asked.sort((a, b) => (b.name === typed) - (a.name === typed));
  return { asked, mentioned };
}

let bookIndex;
function searchBook(query) {
  bookIndex ??= indexBook();
  const { asked, mentioned } = searchByName(query, bookIndex);
  const guesses = guessesFor(wordsOf(query), bookIndex);
  const byWords = searchByWords(wordsOf(query), guesses, bookIndex);
  const found = [...asked, ...byWords.slice(0, 1), ...mentioned, ...byWords.slice(1)];
  const isFirst = ({ address }, at) => found.findIndex((other) => other.address === address) === at;
  const results = found.filter(isFirst).slice(0, MOST_RESULTS);
  return { results, guesses: asked.length ? [] : [...guesses] };
}
