// The box for a whole log. Nothing is sent or stored, and the log's own text is never shown.
const PASTE_LIMIT = 1_000_000;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The book's sentences mark code with backticks.
function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function linkTo(address, ...children) {
  const root = address.includes("://") ? "" : document.documentElement.dataset.content_root;
  return element("a", { href: root + address }, ...children);
}

function showCandidate({ cause, certain, seen_for, seen_against }) {
  const address = CATALOGUE.pages[cause.chapter || cause.source] ?? cause.source;
  const says = withCode(cause.says);
  const title = cause.chapter ? [linkTo(address, ...says)] : [...says, " ", linkTo(address, "Source")];
  const details = [
    ["For", seen_for.join("; ")],
    ["Against", seen_against.join("; ")],
    ["Test", cause.test],
    [certain ? "Quick fix" : "If so", cause.fix],
  ].filter(([, text]) => text);
  const line = ([label, text]) => element("p", {}, element("em", {}, `${label}: `), ...withCode(text));
  return element("li", {}, element("p", { className: "cause" }, ...title), ...details.map(line));
}

function showDiagnosis({ note, findings }) {
  const shown = findings.flatMap(({ message, verdict, candidates }) => [
    element("p", { className: "found" }, "Found: ", element("code", {}, message)),
    element("p", {}, verdict),
    element("ol", {}, ...candidates.map(showCandidate)),
  ]);
  return note ? [element("p", {}, ...withCode(note)), ...shown] : shown;
}

document.addEventListener("DOMContentLoaded", () => {
  const box = document.querySelector(".paste-box");
  if (!box) return;
  const limit = PASTE_LIMIT.toLocaleString("en");
  const input = element("textarea", { id: "pasted-log", rows: 4, spellcheck: false, wrap: "off" });
  const answer = element("div", { className: "answer", ariaLive: "polite" });
  box.append(
    element("label", { htmlFor: input.id }, "Have an error? Paste the traceback, or the whole log."),
    input,
    element("p", { className: "limit" }, `Up to ${limit} characters. It stays in your browser.`),
    answer,
  );
  const refuse = () => {
    const why = `That is more than ${limit} characters. Run \`badgrad explain run.log\` on the file.`;
    answer.replaceChildren(...showDiagnosis({ note: why, findings: [] }));
  };
  // Refused before the browser lays it out, which is what takes the time.
  input.addEventListener("beforeinput", (event) => {
    const kept = input.value.length - (input.selectionEnd - input.selectionStart);
    if (kept + (event.data ?? "").length <= PASTE_LIMIT) return;
    event.preventDefault();
    refuse();
  });
  input.addEventListener("input", () => {
    if (input.value.length > PASTE_LIMIT) refuse();
    else answer.replaceChildren(...(input.value ? showDiagnosis(diagnose(input.value)) : []));
  });
});
