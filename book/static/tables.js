// Stack the rows of a table that does not fit, with each value beside its column's name.
// It is measured, since a table of numbers fits a phone and a table of sentences may not.
document.addEventListener("DOMContentLoaded", () => {
  const PHONE = 520; // Pixels. Below this, a row of sentences can fit and still be unreadable.
  const TALLEST_ROW = 170;

  const fit = (table, width) => {
    table.classList.remove("stacked");
    const wide = Math.max(table.offsetWidth, table.scrollWidth) > width + 1;
    const cramped = width < PHONE && [...table.rows].some((row) => row.offsetHeight > TALLEST_ROW);
    table.classList.toggle("stacked", wide || cramped);
  };

  for (const table of document.querySelectorAll(".bd-article table.table")) {
    const names = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody td")) {
      cell.dataset.column = names[cell.cellIndex] ?? "";
      cell.classList.toggle("blank", !cell.textContent.trim());
      cell.classList.toggle("long", cell.textContent.length > 40);
    }
    // This also fires when a folded cell opens. Stacking changes the height, so it waits a frame.
    let fitted = 0;
    new ResizeObserver(([{ contentRect: { width } }]) => {
      if (width && width !== fitted) requestAnimationFrame(() => fit(table, width));
      fitted = width;
    }).observe(table.parentElement);
  }
});
