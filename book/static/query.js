// How a query gets from the theme's dialog to the search page. An address reaches the server and
// outlives the tab, so only a few plain words go there. All else is handed over within the tab.
const PLAIN_QUERY = /^[\w ,'?-]{1,60}$/;
const HANDED_OVER = "badgrad-query";

function searchAddress(text) {
  const query = PLAIN_QUERY.test(text) ? `?${new URLSearchParams({ q: text })}` : "";
  return fromRoot(`search.html${query}`);
}

function connectDialog(form) {
  const field = form.querySelector("input");
  field.removeAttribute("name"); // However the form is submitted, it now has nothing to send.
  const search = (text) => {
    form.closest("dialog")?.close();
    try {
      // One character too many is enough for the search page to refuse it.
      if (!PLAIN_QUERY.test(text)) sessionStorage.setItem(HANDED_OVER, text.slice(0, PASTE_LIMIT + 1));
    } finally {
      location.assign(searchAddress(text));
    }
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    search(field.value.trim());
  });
  // This field would drop a log's line breaks, so a log goes straight to one that keeps them.
  const divert = (event, data) => {
    const text = textAfter({ target: field, data });
    if (text.length <= PASTE_LIMIT && !/[\r\n]/.test(text.trim())) return;
    event.preventDefault();
    search(text);
  };
  field.addEventListener("paste", (event) => divert(event, event.clipboardData.getData("text")));
  field.addEventListener("drop", (event) => divert(event, event.dataTransfer.getData("text")));
  field.addEventListener("beforeinput", (event) => divert(event, event.data));
}

function takeHandedOver() {
  try {
    const text = sessionStorage.getItem(HANDED_OVER);
    sessionStorage.removeItem(HANDED_OVER);
    return text;
  } catch {
    return null; // The browser is set to refuse storage.
  }
}

function openSearchPage(box) {
  const linked = () => new URLSearchParams(location.search).get("q");
  // The address loses its query once that is not the text, or if an old link has a log there.
  const onText = (text) => remember(text, searchAddress(text === linked() ? text : ""));
  const { field, ask } = makeBox(box, "A symptom, a name, an error or a whole log", onText);
  field.enterKeyHint = "search";
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    remember("", searchAddress(field.value));
    ask(field.value);
  });
  ask(takeHandedOver() ?? REMEMBERED ?? linked() ?? "");
  if (!field.value) field.focus();
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("form.bd-search").forEach(connectDialog);
  const box = document.getElementById("search-results");
  if (box) openSearchPage(box);
});
