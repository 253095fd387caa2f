// The box for a log or a query, which is also the search page's field. Nothing is sent. The text
// is kept in this page's entry of the tab's history, so that Back brings the answer back.
const PASTE_LIMIT = 1_000_000;
const TYPING_PAUSE = 150; // Milliseconds. Safari refuses a page that rewrites its history too often.
// Read at once, since Sphinx's highlighter empties the state when the page is ready.
const REMEMBERED = history.state?.pasted;

function remember(text, address = location.href) {
  history.replaceState({ ...history.state, pasted: text }, "", address);
}

// Fills `box`, and returns its field and a function that puts a text there and answers it.
function makeBox(box, label, onText) {
  const limit = PASTE_LIMIT.toLocaleString("en");
  const privacy = "A log is never sent anywhere, and only this tab remembers it.";
  const field = element("textarea", { id: "pasted-log", rows: 4, spellcheck: false, wrap: "off" });
  const answer = element("div", { className: "answer", ariaLive: "polite" });
  box.append(
    element("label", { htmlFor: field.id }, label),
    field,
    element("p", { className: "limit" }, `Up to ${limit} characters. ${privacy}`),
    answer,
  );

  let timer, latest;
  // `parts` yields lists of nodes. A newer text may overtake them while scripts load.
  const show = async (parts) => {
    clearTimeout(timer);
    latest = parts;
    answer.replaceChildren();
    answer.ariaBusy = "true";
    try {
      for await (const nodes of parts) if (parts === latest) answer.append(...nodes);
    } catch (error) {
      if (parts === latest) answer.append(pointToIndex(`The search failed: ${error.message}.`));
    }
    if (parts === latest) answer.ariaBusy = "false";
  };
  const refuse = () => {
    const why = `That is more than ${limit} characters. Run \`badgrad explain run.log\` on the file.`;
    show([[paragraph(why)]]);
  };
  const ask = (text) => {
    if (text.length > PASTE_LIMIT) return refuse();
    if (field.value !== text) field.value = text;
    onText(text);
    show(answerTo(text));
  };

  // Refused before the browser lays it out, which is what takes the time.
  field.addEventListener("beforeinput", (event) => {
    if (textAfter(event).length <= PASTE_LIMIT) return;
    event.preventDefault();
    refuse();
  });
  field.addEventListener("input", () => {
    clearTimeout(timer);
    latest = null;
    answer.ariaBusy = "true";
    timer = setTimeout(() => ask(field.value), TYPING_PAUSE);
  });
  // A link within the page starts a new entry of the history.
  window.addEventListener("hashchange", () => remember(field.value));
  return { field, ask };
}

// What a field would hold after a `beforeinput` event.
function textAfter({ target: { value, selectionStart, selectionEnd }, data }) {
  return value.slice(0, selectionStart) + (data ?? "") + value.slice(selectionEnd);
}

document.addEventListener("DOMContentLoaded", () => {
  const box = document.querySelector(".bd-article .paste-box");
  if (!box) return;
  const label = "Have an error? Paste the traceback or the whole log, or type what you see.";
  makeBox(box, label, remember).ask(REMEMBERED ?? "");
});
