// The browser's copy of catalogue/ending.py, which has the reasons. Its rules are in errors.js.
function isOutlived({ stepsAfter }) {
  return stepsAfter.size >= CATALOGUE.tracebacks.limits.steps_to_survive;
}

function findEnding(log) {
  const { levels, limits, doubts } = CATALOGUE.tracebacks;
  const is = lineTests();
  const [survived, ignored, waitedAt] = [[], [], new Map()];
  let [candidates, blamed] = [[], ""];

  const isWeak = (crash) => isOutlived(crash) || is.failed_import(crash.type);
  const distance = (crash) => Math.max(crash.distance, isWeak(crash) ? levels.consequence : levels.own_fault);
  const order = (a, b) => distance(a) - distance(b) || doubts[a.traceback] - doubts[b.traceback];
  const ending = () => [...candidates].sort(order)[0] ?? null;
  const remove = (gone) => (candidates = candidates.filter((crash) => crash !== gone));
  const setAside = (crash) => remove(crash) && survived.push(crash);

  function chain(added) {
    const first = added.earlier?.earlier ?? added.earlier;
    added.earlier = null;
    if (!candidates.includes(first)) return;
    const expected = is.control_flow(first.type) || (is.look_up(first.type) && !first.frame);
    if (added.link && expected) remove(first);
    else if (added.link || (!first.type && first.distance === added.distance)) {
      Object.assign(first, { frame: first.frame || added.frame, traceback: added.traceback });
      if (added.link !== "handling") first.after.push(added.message);
      added.earlier = first;
    }
  }

  function add(added) {
    const waited = [levels.stopped, levels.consequence].includes(added.distance);
    const waiter = added.rank || added.frame;
    if (waited && added.frame && !added.link && !waitedAt.has(waiter)) waitedAt.set(waiter, added.frame);
    chain(added);
    if (is.failed_import(added.type)) candidates.filter(({ type }) => is.failed_import(type)).forEach(setAside);
    if (added.distance >= levels.status && ending()) Object.assign(ending(), { traceback: "top", stepsAfter: new Set() });
    const crowded = candidates.length >= limits.candidates;
    if (!crowded || candidates.every((other) => order(added, other) < 0)) candidates.push(added);
  }

  for (const event of readCrashes(log, is)) {
    if (event.step) {
      for (const crash of candidates.filter((crash) => !isOutlived(crash))) {
        crash.stepsAfter.add(event.step);
        const uncaught = crash.traceback === "top" && !is.failed_import(crash.type);
        if (isOutlived(crash) && !uncaught) setAside(crash);
      }
    } else if (event.blamed) {
      const best = ending();
      blamed = event.blamed;
      if (best && (!best.rank || is.local_rank(best.message))) best.rank = blamed;
    } else if (event.crash.ignored) ignored.push(Object.assign(event.crash, { earlier: null }));
    else add(event.crash);
  }
  return {
    ending: ending(),
    candidates,
    blamed,
    survived: survived.slice(-limits.candidates),
    ignored: ignored.slice(-limits.candidates),
    ranksApart: new Set(waitedAt.values()).size > 1,
  };
}
