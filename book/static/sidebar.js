// Keep the current page in view in the sidebar. The theme restores the last page's scroll
// position, which is far off after a link in the text, and a phone's drawer opens at the top.
window.addEventListener("load", () => {
  const current = document.querySelector(".bd-sidebar-primary a.current");
  if (!current) return;

  const reveal = () => {
    const sidebar = current.closest(".bd-sidebar-primary");
    const link = current.getBoundingClientRect();
    const box = sidebar.getBoundingClientRect();
    const bottom = Math.min(box.bottom, innerHeight);
    if (link.top < box.top || link.bottom > bottom) {
      sidebar.scrollTop += link.top - (2 * box.top + bottom) / 3;
    }
  };

  reveal();
  for (const button of document.querySelectorAll(".primary-toggle")) {
    button.addEventListener("click", () => requestAnimationFrame(reveal));
  }
});
