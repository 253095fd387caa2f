// The browser's copy of catalogue/crashes.py, which has the reasons. Its rules are in errors.js.
function lineTests() {
  const test = ([name, pattern]) => {
    const compiled = new RegExp(pattern, name === "prefix" ? "i" : "");
    return [name, (line) => compiled.exec(line)];
  };
  return Object.fromEntries(Object.entries(CATALOGUE.tracebacks.lines).map(test));
}

// Yields `{ crash }`, `{ step }` and `{ blamed }`.
function* readCrashes(log, is) {
  const { rewrites, unescapes, ranks, frames, distances, levels, limits } = CATALOGUE.tracebacks;
  const framePatterns = frames.map((pattern) => new RegExp(pattern, "g"));
  const rankPatterns = ranks.map(([pattern, unit]) => [new RegExp(pattern), unit]);
  const newProcess = () => ({ traceback: "missing", frame: "", link: "" });
  const newCrash = (fields) => ({ before: "", after: [], frame: "", traceback: "cut", stepsAfter: new Set(), ...fields });
  const processes = new Map();
  let [recent, named, summary] = [[], "", ""];

  function rankOf(line) {
    const [pattern, unit] = rankPatterns.find(([pattern]) => pattern.test(line)) ?? [];
    return pattern ? `${unit} ${pattern.exec(line)[1]}` : "";
  }

  function exceptionIn(line, { traceback, headed }) {
    if (traceback === "missing") return is.metric(line) ? null : is.exception(line);
    let found = is.exception(line) ?? is.own_exception(line) ?? is.late_exception(line);
    if (!found && headed) found = is.any_exception(line);
    return found && is.source(line.slice(0, found.index)) ? null : found;
  }

  function readFrames(line, process) {
    const found = framePatterns.flatMap((pattern) => [...line.matchAll(pattern)]);
    for (const { groups } of found) {
      const frame = `${groups.file}:${groups.line || "?"}${groups.function ? `, in ${groups.function}` : ""}`;
      const mine = !is.library(groups.file);
      if (process.compiled || is.newest_first(line)) {
        if (mine && process.last && (process.compiled || !process.last.frame)) process.last.frame = frame;
        continue;
      }
      const begins = process.headed ? "inside" : "cut";
      if (process.traceback === "missing") process.traceback = is.outermost(frame) ? "top" : begins;
      process.frame = mine ? frame : process.frame.replace(":?", "");
      process.collecting = false;
    }
    const last = found.at(-1);
    return last ? line.slice(last.index + last[0].length).replace(/^ +/, "") : line;
  }

  function makeCrash(type, message, start) {
    const [key, nccl, local] = [rankOf(start), is.nccl_rank(start), is.local_rank(message)];
    let rank = local ? `local rank ${local[1]}` : key || named;
    if (nccl) rank = key || `rank ${nccl[1]}`;
    const distance = distances.find(([pattern]) => message.search(pattern) >= 0)?.[1] ?? levels.own_fault;
    const crash = newCrash({ type, message, rank, distance, before: recent.join("\n") });
    if (type) {
      const { frame, traceback, ignored, last: earlier, link } = processes.get(key);
      Object.assign(crash, { frame: frame.replace(":?", ""), traceback, ignored, earlier, link });
      processes.set(key, newProcess());
    }
    Object.assign(processes.get(key), { last: crash, collecting: true });
    return { crash };
  }

  function* readOther(line, process) {
    if (process.collecting) process.collecting = process.last.after.push(line) < limits.lines_after;
    let found;
    if ((found = is.summary(line))) summary = found[1] ? "first" : "others";
    else if ((found = is.spawned(line))) named = `local rank ${found[1]}`;
    else if (summary && (found = is.summary_rank(line))) {
      named = `rank ${found[1]}`;
      if (summary === "first") yield { blamed: named };
    } else if ((found = is.step(line))) yield { step: found[0] };
  }

  function* readLine(whole, start) {
    const key = rankOf(start);
    if (!processes.has(key)) processes.set(key, newProcess());
    const process = processes.get(key);
    if (is.header(whole)) {
      Object.assign(process, { traceback: "missing", frame: "", headed: true, collecting: false, compiled: false });
    }
    const line = is.exception(whole) ? whole : readFrames(whole, process);
    const last = process.collecting && process.last;
    let found;
    if ((found = is.arrow(line))) process.frame = process.frame.replace(":?", `:${found[1]}`);
    else if (is.compiled_frames(line)) process.compiled = true;
    else if (is.ignored(line)) process.ignored = true;
    else if ((found = is.link(line))) Object.assign(process, { link: found[1] ? "caused" : "handling", collecting: false });
    else if (is.wrapper(line)) process.traceback = process.traceback.replace("missing", "cut");
    else if (last && !last.after.length && is.unfinished(last.message) && is.words(line)) {
      last.message += ` ${line}`;
      last.after.push("");
    } else if ((found = exceptionIn(line, process))) yield makeCrash(found.groups.type, line.slice(found.index), start);
    else if ((found = is.native(line))) {
      const message = found.groups.whole ?? line.slice(found.index).trimStart();
      if (summary === "others" && is.terminated(line)) return;
      const { crash } = makeCrash("", message, start);
      crash.before += `\n${line.slice(0, found.index)}`;
      yield { crash };
    } else if (line) yield* readOther(line, process);
  }

  for (const whole of rewritten(log.replaceAll("\0", ""), rewrites).split("\n")) {
    for (const long of (is.escaped(whole) ? rewritten(whole, unescapes) : whole).split("\n")) {
      const raw = long.slice(0, limits.line);
      const line = raw.slice(is.prefix(raw)[0].length).trimEnd();
      yield* readLine(line, raw.slice(0, 300));
      recent = [...recent, line].slice(-limits.lines_before);
    }
  }
  for (const [rank, { headed, traceback, ignored, frame }] of processes) {
    if (!headed || traceback === "missing" || ignored) continue;
    const message = "Traceback (most recent call last):";
    yield { crash: newCrash({ type: "", message, rank, distance: levels.cut_off, frame: frame.replace(":?", "") }) };
  }
}
