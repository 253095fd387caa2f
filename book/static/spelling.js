// What a word was meant to be, if the book does not have it as typed.
// The shorter a word, the more others are one slip from it, and the fewer are worth guessing.
const SHORTEST_GUESS = { titles: 4, subjects: 5, text: 7 };

// The words that `typed` becomes if two neighbouring letters change places.
function swapsOf(typed) {
  const swap = (letter, at) => typed.slice(0, at) + letter + typed[at] + typed.slice(at + 2);
  return [...typed.slice(1)].map(swap);
}

// Whether the two differ by one letter added, dropped or replaced, or by a swap.
function isOneSlip(typed, word) {
  if (Math.abs(typed.length - word.length) > 1) return false;
  let same = 0;
  while (same < typed.length && typed[same] === word[same]) same++;
  const [a, b] = [typed.slice(same), word.slice(same)];
  return a.slice(1) === b || a === b.slice(1) || a.slice(1) === b.slice(1) || swapsOf(a)[0] === b;
}

// `vocabulary` has the words of each part of the book, commonest first.
function guessWord(typed, vocabulary, mayBeUnfinished) {
  const parts = Object.keys(SHORTEST_GUESS).filter((part) => typed.length >= SHORTEST_GUESS[part]);
  const words = parts.flatMap((part) => vocabulary[part]);
  // A short word that starts otherwise is another word, as "water" is to "later".
  const isNear = (word) => (word[0] === typed[0] || typed.length > 6) && isOneSlip(typed, word);
  // A swap seldom makes a word by chance, so it may lead to any word.
  const swaps = typed.length > 3 ? swapsOf(typed) : [];
  return (
    Object.values(vocabulary).flat().find((word) => swaps.includes(word)) ??
    words.find(isNear) ??
    words.find((word) => mayBeUnfinished && word.startsWith(typed))
  );
}
