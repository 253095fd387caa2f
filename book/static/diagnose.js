// The browser's copy of catalogue/diagnosis.py. The build writes the rules into errors.js, and
// a test holds the two to the same answers.
function diagnose(log) {
  const { words, tracebacks } = CATALOGUE;
  const found = scan(log);
  const matches = matchesIn(found);
  const known = matches.some((match) => match.endedTheRun);
  const onlyAStatus = found.ending?.distance === tracebacks.levels.launcher && !known;
  const ending = onlyAStatus && matches.some(({ error }) => error.kind !== "warning") ? null : found.ending;
  const findings = [];
  if (ending && !known) {
    const verdict = onlyAStatus ? words.launcher : words.unknown;
    findings.push({ name: null, message: quote(ending), details: details(ending), verdict, candidates: [] });
  }
  const crashed = ending || matches.some(({ error }) => error.kind === "error");
  for (const match of matches) {
    const { name, kind } = match.error;
    const leads = !findings.length;
    const heading = leads && ending ? headline(ending) : { message: match.message, details: [] };
    let [verdict, candidates] = ["follows", []];
    if (kind !== "aftermath" || !crashed || leads) {
      verdict = doubt(match, ending);
      const listed = findings.flatMap((finding) => finding.candidates.map(({ cause }) => cause.says));
      const ranked = rankCauses(match, leads && verdict === "possible" && kind === "error");
      candidates = ranked.filter(({ cause }) => !listed.includes(cause.says));
      verdict = ranked[0].certain ? "certain" : candidates.length ? verdict : "repeated";
    }
    if (candidates.length || !match.endedTheRun) {
      findings.push({ name, ...heading, verdict: words[verdict], candidates });
    }
  }
  const note = found.survived.length ? words.went_on : found.length ? words.nothing : words.empty;
  return { note: findings.length ? "" : note, findings };
}

function matchesIn({ hits, signs, ending, survived, ignored, ranksApart }) {
  const saidBy = (crashes, { error }) => crashes.some((crash) => says(crash, error));
  const kept = hits.flatMap((hit) => {
    const [endedTheRun, wasSurvived] = [saidBy(ending ? [ending] : [], hit), saidBy(survived, hit)];
    const harmless = hit.recovered || saidBy(ignored, hit) || (hit.error.broad && wasSurvived);
    return harmless && !endedTheRun ? [] : { ...hit, endedTheRun, survived: wasSurvived && !endedTheRun };
  });
  const kind = ({ error }) => CATALOGUE.kinds.indexOf(error.kind);
  kept.sort(
    (a, b) =>
      b.endedTheRun - a.endedTheRun || kind(a) - kind(b) || a.error.broad - b.error.broad || a.position - b.position,
  );
  const anywhere = [...signs, ...kept.map(({ error }) => error.name), ...(ranksApart ? [CATALOGUE.ranks_apart] : [])];
  return kept
    .map((hit) => ({ ...hit, seen: new Set([...anywhere, ...signsNear(hit, hit.endedTheRun && ending)]) }))
    .filter((match) => rankCauses(match, false).length);
}

function doubt({ error, survived, endedTheRun }, ending) {
  if (error.kind === "warning") return "harmless";
  if (survived) return "survived";
  return ending && !endedTheRun ? "unrelated" : "possible";
}

function says(crash, error) {
  const [before, message] = [tighten(crash.before), tighten(crash.message)];
  const text = before + message + tighten(crash.after.join("\n"));
  const reach = error.kind === "error" ? text.length : before.length + message.length;
  const overlaps = ({ index, 0: matched }) => index + matched.length > before.length && index < reach;
  return allMatches(error.patterns, text).some(overlaps);
}

function signsNear(hit, ending) {
  const quoted = ending ? tighten([ending.message, ...ending.after].join("\n")) : "";
  const named = (cause) => [cause.needs, cause.favoured_by, cause.against, cause.unless, cause.proof ?? []];
  return [...new Set(hit.error.causes.flatMap(named).flat())].filter((name) => {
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
