// The browser's copy of catalogue/diagnosis.py. The build writes the rules into errors.js, and
// a test holds the two to the same answers.
function diagnose(log) {
  const { kinds, words, ranks_apart, tracebacks } = CATALOGUE;
  const found = scan(log);
  const order = (a, b) => kinds.indexOf(a.error.kind) - kinds.indexOf(b.error.kind) || a.position - b.position;
  let [hits, ending] = [found.hits.sort(order), found.ending];
  const standing = hits.filter((hit) => !hit.recovered);
  const anywhere = [...found.signs, ...standing.map((hit) => hit.error.name)];
  if (found.ranksApart) anywhere.push(ranks_apart);
  let own = saidBy(ending, hits);
  hits = [...new Set([...own, ...standing])];
  for (const hit of hits) {
    hit.seen = new Set([...anywhere, ...signsNear(hit, own.includes(hit) ? ending : null)]);
  }
  hits = hits.filter((hit) => rankCauses(hit, false).length);
  own = own.filter((hit) => hits.includes(hit));
  const onlyAStatus = ending?.distance === tracebacks.levels.launcher;
  if (onlyAStatus && !own.length && hits.some((hit) => hit.error.kind !== "warning")) ending = null;

  const findings = [];
  if (ending && !own.length) {
    const verdict = onlyAStatus ? words.launcher : words.unknown;
    findings.push({ name: null, message: quote(ending), details: details(ending), verdict, candidates: [] });
  }
  const crashed = ending || hits.some((hit) => hit.error.kind === "error");
  const listed = new Set();
  const outlived = saidBy(found.survived, hits);
  for (const hit of hits) {
    const { name, kind } = hit.error;
    const leads = !findings.length;
    const heading = leads && ending ? headline(ending) : { message: hit.message, details: [] };
    if (kind === "aftermath" && !leads && crashed) {
      if (!own.includes(hit)) findings.push({ name, ...heading, verdict: words.follows, candidates: [] });
      continue;
    }
    let verdict = ending && !own.length ? "unrelated" : "possible";
    if (outlived.includes(hit) && !own.includes(hit)) verdict = "survived";
    if (kind === "warning") verdict = "harmless";
    const ranked = rankCauses(hit, leads && verdict === "possible" && kind === "error");
    const candidates = ranked.filter(({ cause }) => !listed.has(cause.says));
    candidates.forEach(({ cause }) => listed.add(cause.says));
    if (!candidates.length) verdict = "repeated";
    findings.push({ name, ...heading, verdict: words[ranked[0].certain ? "certain" : verdict], candidates });
  }
  const note = found.survived ? words.went_on : found.length ? words.nothing : words.empty;
  return { note: findings.length ? "" : note, findings };
}

function saidBy(ending, hits) {
  if (!ending) return [];
  const [before, message] = [tighten(ending.before), tighten(ending.message)];
  const text = before + message + tighten(ending.after.join("\n"));
  return hits.filter(({ error }) => {
    const reach = error.kind === "error" ? text.length : before.length + message.length;
    const overlaps = ({ index, 0: matched }) => index + matched.length > before.length && index < reach;
    return allMatches(error.patterns, text).some(overlaps);
  });
}

function signsNear(hit, ending) {
  const quoted = ending ? tighten([ending.message, ...ending.after].join("\n")) : "";
  return Object.keys(CATALOGUE.signs).filter((name) => {
    const { near, numbers, formulas } = CATALOGUE.signs[name];
    const read = readNumbers(numbers, quoted + hit.after);
    return anyMatch(near, hit.before + hit.after) || formulas.some((formula) => evaluate(formula, read));
  });
}

function rankCauses({ error, seen }, provable) {
  const said = (names) =>
    [...new Set(names)].filter((name) => seen.has(name)).map((name) => CATALOGUE.signs[name].says);
  const support = (candidate) => candidate.seen_for.length - candidate.seen_against.length;
  const candidates = error.causes
    .filter(({ needs, unless }) => (!needs.length || said(needs).length) && !said(unless).length)
    .map((cause) => ({
      cause,
      certain: provable && cause.proof !== null && cause.proof.every((name) => seen.has(name)),
      seen_for: said([...cause.needs, ...cause.favoured_by]),
      seen_against: said(cause.against),
    }))
    .sort((a, b) => support(b) - support(a));
  const certain = candidates.filter((candidate) => candidate.certain);
  return certain.length ? certain : candidates;
}

function quote({ message }) {
  const cut = [...message].slice(0, CATALOGUE.tracebacks.limits.quote).join("");
  return cut === message ? cut : `${cut} ...`;
}

function headline(ending) {
  const [whole, named] = [quote(ending), `${ending.type}: `];
  const words = whole.startsWith(named) ? whole.slice(named.length) : whole;
  return { message: words.includes(" ") ? words : whole, details: details(ending) };
}

function details(ending) {
  const { words } = CATALOGUE;
  const sentence = (isOutlived(ending) ? words.outlived : words.ended)
    .replace("{type}", ending.type.split(".").at(-1) || "failure")
    .replace("{rank}", ending.rank && ` on ${ending.rank}`);
  return ending.frame ? [sentence, words.frame + ending.frame] : [sentence];
}
