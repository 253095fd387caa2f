// The browser's copy of catalogue/diagnosis.py. The build writes the rules into errors.js, and
// a test holds the two to the same answers.
function diagnose(log) {
  const { words, enough } = CATALOGUE;
  const { levels } = CATALOGUE.tracebacks;
  const found = scan(log);
  const matches = matchesIn(found);
  const known = matches.some((match) => match.endedTheRun);
  const saysLittle = found.ending?.distance >= levels.cut_off && !known;
  const ending = saysLittle && matches.some(({ error }) => error.kind !== "warning") ? null : found.ending;
  const findings = [];
  if (ending && !known) {
    let verdict = ending.distance >= levels.status ? words.launcher : words.unknown;
    if (ending.distance === levels.cut_off) verdict = words.cut_off;
    findings.push({ name: null, message: quote(ending), details: details(ending, found.blamed), verdict, candidates: [] });
  }
  const crashed = (ending && !lineTests().failed_import(ending.type)) || matches.some(({ error }) => error.kind === "error");
  for (const match of matches) {
    const { name, kind, broad } = match.error;
    const leads = !findings.length;
    let verdict = doubt(match, ending, crashed && !leads);
    const provable = leads && verdict === "possible" && kind === "error";
    const ranked = verdict === "follows" ? [] : rankCauses(match, provable);
    const listed = findings.flatMap((finding) => finding.candidates.map(({ cause }) => cause.says));
    const candidates = ranked.filter(({ cause }) => !listed.includes(cause.says));
    if (match.endedTheRun && !leads) {
      const knownCauses = findings[0].candidates;
      if (!knownCauses[0].certain && (!broad || knownCauses.length < enough)) knownCauses.push(...candidates);
      continue;
    }
    if (ranked.length) verdict = ranked[0].certain ? "certain" : candidates.length ? verdict : "repeated";
    const heading = leads && ending ? headline(ending, found.blamed) : { message: match.message, details: [] };
    findings.push({ name, ...heading, verdict: words[verdict], candidates });
  }
  const note = found.survived.length ? words.went_on : found.length ? words.nothing : words.empty;
  return { note: findings.length ? "" : note, findings };
}

function matchesIn({ hits, signs, ending, candidates, survived, ignored, ranksApart }) {
  const saidBy = (crashes, { error }) => crashes.some((crash) => says(crash, error));
  const sequels = candidates.filter(({ earlier }) => earlier && earlier === ending);
  const kept = hits.flatMap((hit) => {
    const [endedTheRun, wasSurvived] = [saidBy(ending ? [ending] : [], hit), saidBy(survived, hit)];
    const harmless = hit.recovered || saidBy(ignored, hit) || (hit.error.broad && wasSurvived);
    if (endedTheRun) return { ...hit, endedTheRun };
    return harmless ? [] : { ...hit, endedTheRun, survived: wasSurvived, inCleanUp: saidBy(sequels, hit) };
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

function doubt({ error, survived, endedTheRun, inCleanUp }, ending, afterACrash) {
  if (afterACrash && (error.kind === "aftermath" || inCleanUp)) return "follows";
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

function headline(ending, blamed) {
  const [whole, named] = [quote(ending), `${ending.type}: `];
  const words = whole.startsWith(named) ? whole.slice(named.length) : whole;
  return { message: words.includes(" ") ? words : whole, details: details(ending, blamed) };
}

function details(ending, blamed) {
  const { words, tracebacks } = CATALOGUE;
  const how = ending.traceback === "inside" ? words.caught : words.ended;
  const sentence = (isOutlived(ending) ? words.outlived : how)
    .replace("{type}", ending.type.split(".").at(-1) || "failure")
    .replace("{rank}", ending.rank && ` on ${ending.rank}`);
  const another = ending.distance > tracebacks.levels.own_fault && blamed && blamed !== ending.rank;
  return [sentence, ending.frame && words.frame + ending.frame, another && words.blamed + blamed].filter(Boolean);
}
