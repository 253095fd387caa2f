// The answer to a log or a query, for the box and the search page alike.
// What a reader pasted is only ever shown as text.
const SEARCH_SCRIPTS = ["language_data", "vendor/minisearch-7.2.0", "pages", "words", "spelling", "search"];
const LONGEST_QUESTION = { characters: 1500, lines: 8 };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The book's sentences mark code with backticks.
function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function paragraph(sentence) {
  return element("p", {}, ...withCode(sentence));
}

function fromRoot(address) {
  return address.includes("://") ? address : document.documentElement.dataset.content_root + address;
}

function linkTo(address, ...children) {
  return element("a", { href: fromRoot(address) }, ...children);
}

function showCause({ says, chapter, address }) {
  if (!address) return withCode(says);
  if (chapter) return [linkTo(address, ...withCode(says))];
  return [...withCode(says), " ", linkTo(address, "Source")];
}

function showCandidate({ cause, certain, seen_for, seen_against }) {
  const details = [
    ["For", seen_for.join("; ")],
    ["Against", seen_against.join("; ")],
    ["Test", cause.test],
    [certain ? "Quick fix" : "If so", cause.fix],
  ].filter(([, text]) => text);
  const line = ([label, text]) => element("p", {}, element("em", {}, `${label}: `), ...withCode(text));
  const title = element("p", { className: "cause" }, ...showCause(cause));
  return element("li", {}, title, ...details.map(line));
}

function showFinding({ message, details, verdict, candidates }) {
  return element(
    "div",
    { className: "finding" },
    element("p", { className: "found" }, "Found: ", element("code", {}, message)),
    ...details.map((line) => element("p", { className: "detail" }, line)),
    paragraph(verdict),
    candidates.length ? element("ol", {}, ...candidates.map(showCandidate)) : "",
  );
}

function showDiagnosis({ note, findings }) {
  return [...(note ? [paragraph(note)] : []), ...findings.map(showFinding)];
}

function showPages(results) {
  const item = ({ address, label, shown }) =>
    element("li", {}, linkTo(address, ...withCode(label)), ...shown.map(paragraph));
  return element("ul", { className: "pages" }, ...results.map(item));
}

function pointToIndex(sentence) {
  const index = linkTo("book/symptoms.html", "The index");
  return element("p", {}, `${sentence} `, index, " lists every symptom and error.");
}

// The results leave out or change some of the reader's words, and should not hide it.
function describeGuesses(guesses) {
  const changed = guesses.filter(([, guess]) => guess).map(([word, guess]) => `“${word}” as “${guess}”`);
  const lacking = guesses.filter(([, guess]) => !guess).map(([word]) => `“${word}”`);
  const sentences = [];
  if (changed.length) sentences.push(`Read ${new Intl.ListFormat("en").format(changed)}.`);
  if (lacking.length) {
    sentences.push(`No page has ${new Intl.ListFormat("en", { type: "disjunction" }).format(lacking)}.`);
  }
  return sentences.join(" ");
}

// A log's words would match pages by chance. It is long, or most of its lines have a number.
function isLog(text) {
  if (text.length > LONGEST_QUESTION.characters) return true;
  const lines = text.split("\n").filter((line) => line.trim());
  const numbered = lines.filter((line) => /\b\d+\b/.test(line)).length;
  return lines.length > LONGEST_QUESTION.lines || (numbered > 1 && numbered > lines.length / 2);
}

// The catalogue and the pages' text are large, so they wait until they are needed. They come as
// scripts, since nothing else loads from file://.
const loadingScripts = new Map();
function loadScript(name) {
  const load = (resolve, reject) => {
    const script = element("script", { src: fromRoot(`_static/${name}.js`), onload: resolve });
    script.onerror = () => {
      loadingScripts.delete(name);
      reject(new Error(`${name}.js did not load`));
    };
    document.head.append(script);
  };
  if (!loadingScripts.has(name)) loadingScripts.set(name, new Promise(load));
  return loadingScripts.get(name);
}

// Yields the answer's nodes in parts, so that a diagnosis need not wait for the search.
async function* answerTo(text) {
  await loadScript("errors");
  if (!text.trim()) return;
  const diagnosis = diagnose(text);
  // One word, such as the name of an exception, is a query and not an unknown crash.
  const isDiagnosed = diagnosis.findings.some(({ name }) => name || /\s/.test(text.trim()));
  const isWholeAnswer = isLog(text) || (isDiagnosed && text.trim().includes("\n"));
  if (isDiagnosed || isWholeAnswer) yield showDiagnosis(diagnosis);
  if (isWholeAnswer) return;

  await Promise.all(SEARCH_SCRIPTS.map(loadScript));
  const { results, guesses } = searchBook(text);
  const aside = isDiagnosed ? "Related pages" : describeGuesses(guesses);
  if (results.length) yield [aside && element("p", { className: "aside" }, aside), showPages(results)];
  else if (!isDiagnosed) yield [pointToIndex("No page fits.")];
}
