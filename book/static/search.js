// Sphinx finds only pages that hold every word of a query, but a pasted error has the reader's
// own shapes and paths in it. For a long query, rank pages by how many of its words they hold.
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const matchAll = Search.performTermsSearch;
  const SCORE = 4;
  const FILE = 0;

  Search.performTermsSearch = (terms, excluded) => {
    if (terms.size < 4) return matchAll(terms, excluded);
    const hits = [...terms]
      .map((term) => matchAll(new Set([term]), new Set()))
      .filter((pages) => pages.length > 0);
    const pages = new Map();
    for (const hit of hits.flat()) {
      // Ties go to a case rather than the manual, and then to words in headings.
      const start = hit[FILE].includes("/cases/") ? 0.5 : 0;
      const worth = hit[SCORE] > Scorer.term ? 1.01 : 1;
      const page = pages.get(hit[FILE]) ?? Object.assign(hit, { [SCORE]: start });
      page[SCORE] += worth;
      pages.set(hit[FILE], page);
    }
    const enough = Math.max(0.7 * hits.length, 0.3 * terms.size);
    return [...pages.values()].filter((page) => page[SCORE] >= enough);
  };
});

// Words cannot tell a chapter on an error from one that mentions it. So a query that holds one of
// the headers' messages, which the build lists in errors.js, goes to that chapter first.
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const byWords = Search.performTermsSearch;
  const spaced = (text) => ` ${text} `.toLowerCase().replace(/[^a-z]+/g, " ");
  const query = spaced(new URLSearchParams(location.search).get("q") ?? "");
  const quoted = (error) => error.split("...").every((part) => query.includes(spaced(part)));

  Search.performTermsSearch = (terms, excluded) => {
    const { docnames, titles, filenames } = Search._index;
    const known = docnames.flatMap((page, i) => {
      const matched = (KNOWN_ERRORS[page] ?? []).filter(quoted).join("");
      // Chapters that share a message keep the order of the contents.
      const score = 1000 + matched.length - Object.keys(KNOWN_ERRORS).indexOf(page) / 1000;
      return matched ? [[page, titles[i], "", null, score, filenames[i]]] : [];
    });
    const isNew = ([page]) => known.every((hit) => hit[0] !== page);
    return [...known, ...byWords(terms, excluded).filter(isNew)];
  };
});
