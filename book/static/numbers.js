// A browser may end a line at any hyphen, which makes 8.47e-08 read as 8.47. Keep it whole.
document.addEventListener("DOMContentLoaded", () => {
  const NUMBER = /(-?\b\d+(?:\.\d+)?e[-+]\d+\b)/;
  const article = document.querySelector(".bd-article");
  if (!article) return;

  const walker = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((node) => NUMBER.test(node.data))) {
    const whole = (number) =>
      Object.assign(document.createElement("span"), { className: "number", textContent: number });
    // Splitting on a group leaves the numbers at the odd places.
    text.replaceWith(...text.data.split(NUMBER).map((part, at) => (at % 2 ? whole(part) : part)));
  }
});
