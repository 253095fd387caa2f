// The browser's copy of catalogue/logs.py, scan.py and numbers.py. Its rules are in errors.js.
const OPERATORS = {
  Add: (a, b) => a + b,
  Sub: (a, b) => a - b,
  Mult: (a, b) => a * b,
  Lt: (a, b) => a < b,
  LtE: (a, b) => a <= b,
  Gt: (a, b) => a > b,
  GtE: (a, b) => a >= b,
  Eq: (a, b) => a === b,
  And: (a, b) => a && b,
};

function rewritten(text, rewrites) {
  return rewrites.reduce((rest, [pattern, by]) => rest.replace(new RegExp(pattern, "g"), by), text);
}

function simplify(log) {
  const text = log.replaceAll("\0", "").replaceAll("\r", "\n").replace(/[^\n\x1b -~]/g, " ");
  return rewritten(`\n${text.toLowerCase()}`, CATALOGUE.logs.rewrites);
}

function squeeze(simplified) {
  return [...CATALOGUE.logs.dropped].reduce((rest, dropped) => rest.replaceAll(dropped, ""), simplified);
}

function tighten(log) {
  return squeeze(simplify(log));
}

function affirmed(simplified) {
  const { own_report, clause_end, denial } = CATALOGUE.logs;
  const denies = new RegExp(denial);
  const parts = simplified.split(own_report, 1)[0].split(new RegExp(`(${clause_end})`));
  return parts.filter((part) => !denies.test(part)).join("");
}

function anyMatch(patterns, text) {
  return patterns.some((pattern) => text.search(pattern) >= 0);
}

function allMatches(patterns, text) {
  return patterns.flatMap((pattern) => [...text.matchAll(new RegExp(pattern, "g"))]);
}

function readNumbers(patterns, text) {
  const { quantity, units } = CATALOGUE.numbers;
  const numbers = new Map();
  for (const [name, written] of patterns.flatMap((p) => Object.entries(text.match(p)?.groups ?? {}))) {
    const [, number, unit] = written?.match(`^${quantity}`) ?? [];
    if (number && !numbers.has(name)) numbers.set(name, number * (units[unit] ?? 1));
  }
  return numbers;
}

function evaluate(formula, numbers) {
  if (!Array.isArray(formula)) return typeof formula === "string" ? (numbers.get(formula) ?? NaN) : formula;
  const [name, left, right] = formula;
  return OPERATORS[name](evaluate(left, numbers), evaluate(right, numbers));
}

function hasRecovered(error, text) {
  if (!error.recovery.length) return false;
  const starts = (patterns) => [...new Set(allMatches(patterns, text).map((match) => match.index))];
  const [lastButOne] = starts(error.patterns).sort((a, b) => a - b).slice(-2);
  return starts(error.recovery).some((start) => start > lastButOne);
}

function scan(log) {
  const { before, after } = CATALOGUE.logs;
  const simplified = simplify(log);
  const [text, said] = [squeeze(simplified), squeeze(affirmed(simplified))];
  const hits = CATALOGUE.errors.flatMap((error) => {
    const position = Math.min(...error.patterns.map((p) => text.search(p)).filter((at) => at >= 0));
    if (position === Infinity) return [];
    const following = text.slice(position, position + after);
    const index = error.patterns.findIndex((pattern) => anyMatch([pattern], following));
    return {
      error,
      message: error.messages[Math.max(index, 0)],
      position,
      before: text.slice(Math.max(0, position - before), position),
      after: following,
      recovered: hasRecovered(error, text),
    };
  });
  const signs = Object.keys(CATALOGUE.signs).filter((name) => anyMatch(CATALOGUE.signs[name].log, said));
  return { hits, signs, length: text.length, ...findEnding(log) };
}
