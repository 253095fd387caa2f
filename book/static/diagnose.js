// The browser's copy of catalogue/diagnosis.py. The build writes the rules into errors.js, and
// a test holds the two to the same answers.
function tighten(log) {
  let text = log.replaceAll("\0", "").replaceAll("\r", "\n").replace(/[^\n\x1b -~]/g, " ");
  text = `\n${text.toLowerCase()}`;
  for (const [pattern, replacement] of CATALOGUE.rewrites) {
    text = text.replace(new RegExp(pattern, "g"), replacement);
  }
  return [...CATALOGUE.dropped].reduce((rest, dropped) => rest.replaceAll(dropped, ""), text);
}

function diagnose(log) {
  const { signs, errors, kinds, words, before, after, reach } = CATALOGUE;
  const text = tighten(log);
  const signsIn = (scope, part) =>
    Object.keys(signs).filter((name) => signs[name][scope].some((p) => part.search(p) >= 0));

  const hits = errors.flatMap((error) => {
    const starts = error.patterns.map((pattern) => text.search(pattern));
    const at = Math.min(...starts.filter((start) => start >= 0));
    if (at === Infinity) return [];
    const index = error.patterns.findIndex((p) => text.slice(at, at + after).search(p) >= 0);
    return [{ error, at, message: error.messages[Math.max(index, 0)] }];
  });
  if (!hits.length) return { note: text ? words.nothing : words.empty, findings: [] };
  hits.sort((a, b) => kinds.indexOf(a.error.kind) - kinds.indexOf(b.error.kind) || a.at - b.at);

  const start = text.search(CATALOGUE.exception);
  const explains = ({ error, at }) =>
    at < start + reach && (["error", "aftermath"].includes(error.kind) || at > start - reach);
  const unknown = start >= 0 && !hits.some(explains);
  const crashed = unknown || hits[0].error.kind === "error";
  const anywhere = [...signsIn("log", text), ...hits.map((hit) => hit.error.name)];

  const findings = hits.map(({ error, at, message }, index) => {
    if (error.kind === "aftermath" && crashed) {
      return { message, verdict: words.follows, candidates: [] };
    }
    const near = text.slice(Math.max(0, at - before), at + after);
    const seen = new Set([...anywhere, ...signsIn("near", near)]);
    const candidates = rankCauses(error, seen, index === 0 && error.kind === "error" && !unknown);
    const doubt = error.kind === "warning" ? words.harmless : words.possible;
    return { message, verdict: candidates[0]?.certain ? words.certain : doubt, candidates };
  });
  return { note: unknown ? words.unknown : "", findings };
}

function rankCauses(error, seen, leads) {
  const said = (names) =>
    [...new Set(names)].filter((name) => seen.has(name)).map((name) => CATALOGUE.signs[name].says);
  const support = (candidate) => candidate.seen_for.length - candidate.seen_against.length;
  const candidates = error.causes
    .filter(({ needs, unless }) => (!needs.length || said(needs).length) && !said(unless).length)
    .map((cause) => ({
      cause,
      certain: leads && cause.proof !== null && cause.proof.every((name) => seen.has(name)),
      seen_for: said([...cause.needs, ...cause.favoured_by]),
      seen_against: said(cause.against),
    }))
    .sort((a, b) => support(b) - support(a));
  const certain = candidates.filter((candidate) => candidate.certain);
  return certain.length ? certain : candidates;
}
