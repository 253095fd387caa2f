// The browser's copy of catalogue/ending.py, which has the reasons. Its rules are in errors.js.
function isOutlived({ stepsAfter }) {
  return stepsAfter >= CATALOGUE.tracebacks.limits.steps_to_survive;
}

function findEnding(log) {
  const { rewrites, ranks, frames, lines, distances, levels, limits } = CATALOGUE.tracebacks;
  const is = {};
  for (const [name, pattern] of Object.entries(lines)) {
    const compiled = new RegExp(pattern, name === "prefix" ? "i" : "");
    is[name] = (line) => compiled.exec(line);
  }
  const framePatterns = frames.map((pattern) => new RegExp(pattern, "g"));
  const rankPatterns = ranks.map(([pattern, unit]) => [new RegExp(pattern), unit]);
  const newProcess = () => ({ frames: 0, frame: "", last: null, link: "" });
  const processes = new Map();
  const waitedAt = new Map();
  const [survived, ignored] = [[], []];
  let [candidates, recent, spawned, inRootCause] = [[], [], "", false];
  const order = (a, b) => a.distance - b.distance || Boolean(a.bare) - Boolean(b.bare);
  const ending = () => [...candidates].sort(order)[0] ?? null;
  const remove = (gone) => (candidates = candidates.filter((candidate) => candidate !== gone));

  function rankOf(line) {
    const [pattern, unit] = rankPatterns.find(([pattern]) => pattern.test(line)) ?? [];
    return pattern ? `${unit} ${pattern.exec(line)[1]}` : "";
  }

  function crashIn(line, inTraceback) {
    let found = is.exception(line);
    if (!found && inTraceback) {
      found = is.own_exception(line) ?? is.late_exception(line);
      if (is.source(line.slice(0, found?.index))) return null;
    }
    if (found) return { type: found.groups.type, message: line.slice(found.index) };
    const native = is.native(line);
    return native && { type: "", message: line.slice(native.index).replace(/^[ \d]+/, "") };
  }

  function readFrames(line, process) {
    const found = framePatterns.flatMap((pattern) => [...line.matchAll(pattern)]);
    for (const { groups } of found) {
      const frame = `${groups.file}:${groups.line || "?"}${groups.function ? `, in ${groups.function}` : ""}`;
      const mine = !is.library(groups.file);
      if (is.newest_first(line)) {
        if (mine && process.last) process.last.frame ||= frame;
        continue;
      }
      if (!process.frames) process.outermost = Boolean(is.outermost(frame));
      process.frames += 1;
      process.collecting = false;
      process.frame = mine ? frame : process.frame.replace(":?", "");
    }
    const last = found.at(-1);
    return last ? line.slice(last.index + last[0].length).replace(/^ +/, "") : line;
  }

  function readOther(line, process) {
    if (process.collecting) process.collecting = process.last.after.push(line) < limits.lines_after;
    inRootCause ||= Boolean(is.root_cause(line));
    const [started, blamed] = [is.spawned(line), inRootCause && is.summary_rank(line)];
    if (started) spawned = `local rank ${started[1]}`;
    else if (blamed) {
      const best = ending();
      if (best && (!best.rank || best.message.includes("local_rank"))) best.rank = `rank ${blamed[1]}`;
    } else if (is.step(line)) candidates.filter(({ settled }) => !settled).forEach(countAStepAfter);
  }

  function countAStepAfter(crash) {
    crash.stepsAfter += 1;
    if (isOutlived(crash) && crash.outermost) {
      Object.assign(crash, { distance: Math.max(crash.distance, levels.consequence), settled: true });
    } else if (isOutlived(crash)) {
      remove(crash);
      survived.push(crash);
    }
  }

  function add({ type, message }, start, process) {
    const distance = distances.find(([pattern]) => message.search(pattern) >= 0)?.[1] ?? levels.own_fault;
    const [rank, nccl, local] = [rankOf(start), is.nccl_rank(start), is.local_rank(message)];
    let named = local ? `local rank ${local[1]}` : rank || spawned;
    if (nccl) named = rank || `rank ${nccl[1]}`;
    const before = recent.join("\n");
    const added = { type, message, rank: named, distance, before, after: [], frame: "", stepsAfter: 0 };
    if (type) {
      processes.set(rank, { ...newProcess(), last: added, collecting: true });
      if (process.ignored) return ignored.push(added);
      endTraceback(added, process);
    } else Object.assign(process, { last: added, collecting: true });
    if (distance === levels.launcher && ending()) ending().settled = true;
    const crowded = candidates.length >= limits.candidates;
    if (!crowded || candidates.every((other) => order(added, other) < 0)) candidates.push(added);
  }

  function endTraceback(added, { frame, frames, outermost, link, last: earlier }) {
    Object.assign(added, { frame: frame.replace(":?", ""), bare: !frames });
    const waited = [levels.stopped, levels.consequence].includes(added.distance);
    const waiter = added.rank || added.frame;
    if (waited && added.frame && !link && !waitedAt.has(waiter)) waitedAt.set(waiter, added.frame);
    if (is.failed_import(added.type)) {
      survived.push(...candidates.filter(({ type }) => is.failed_import(type)));
      candidates = candidates.filter(({ type }) => !is.failed_import(type));
      added.distance = levels.consequence;
    } else added.outermost = frames > 0 && outermost;
    if (!candidates.includes(earlier)) return;
    if (link && is.expected(earlier.type)) remove(earlier);
    else if (link || (!earlier.type && earlier.distance === added.distance)) {
      earlier.frame ||= added.frame;
      earlier.outermost ||= added.outermost;
      if (link !== "handling") earlier.after.push(added.message);
    }
  }

  function readLine(whole, start) {
    const rank = rankOf(start);
    if (!processes.has(rank)) processes.set(rank, newProcess());
    const process = processes.get(rank);
    if (is.header(whole)) Object.assign(process, { frames: 0, frame: "", collecting: false });
    const line = is.exception(whole) ? whole : readFrames(whole, process);
    const { last } = process;
    const [arrow, crash] = [is.arrow(line), crashIn(line, process.frames > 0)];
    const link = (is.caused(line) && "caused") || (is.handling(line) && "handling");
    if (arrow && process.frames) process.frame = process.frame.replace(":?", `:${arrow[1]}`);
    else if (is.ignored(line)) process.ignored = true;
    else if (link) Object.assign(process, { link, collecting: false });
    else if (is.wrapper(line)) process.frames += 1;
    else if (process.collecting && line && !last.after.length && is.unfinished(last.message)) {
      last.message += ` ${line}`;
      last.after.push("");
    } else if (crash) add(crash, start, process);
    else if (line) readOther(line, process);
  }

  for (const whole of rewritten(log.replaceAll("\0", ""), rewrites).split("\n")) {
    const raw = whole.slice(0, limits.line);
    const line = raw.slice(is.prefix(raw)[0].length).trimEnd();
    readLine(line, raw.slice(0, 300));
    recent = [...recent, line].slice(-limits.lines_before);
  }
  return {
    ending: ending(),
    survived: survived.slice(-limits.candidates),
    ignored: ignored.slice(-limits.candidates),
    ranksApart: new Set(waitedAt.values()).size > 1,
  };
}
